"""Reads many small JPEGs in other interpreters, while the main one parses their annotations.

Those can import nothing but the standard library, and so nor can this module.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import InterpreterPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

SMALL = 100_000  # bytes
_MANY, _AT_ONCE, _MOST_WORKERS = 10_000, 1000, 4  # the first two are files
_SHARED_HEADER = 4096  # bytes
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any that may not stand within a scan
type Skim = tuple[str, str]  # digests of a file, and of its header if it is a whole JPEG


def whole_scan(data: bytes) -> int:
    """Where a JPEG's last scan begins, if it runs to its proper end; or else 0."""
    scan = data.rfind(b"\xff\xda") + 2 if data.startswith(b"\xff\xd8") else 0
    marker = scan > 1 and _MARKER.search(data, scan)
    return scan if marker and marker[0] == b"\xff\xd9" else 0


def skim(data: bytes) -> Skim:
    scan = whole_scan(data)
    header = data[: scan + int.from_bytes(data[scan : scan + 2])] if 0 < scan < _SHARED_HEADER else b""
    return _digest(data), _digest(header) if header else ""


@contextmanager
def skimming(images: Sequence[Path]) -> Iterator[Callable[[], dict[str, Skim]]]:
    """Gives a function that waits for the results. It has none for a few files, or for large ones."""
    names = [str(each) for each in images if each.suffix.lower() in (".jpg", ".jpeg")]
    pool = InterpreterPoolExecutor(min(max(1, (os.process_cpu_count() or 1) - 1), _MOST_WORKERS))
    chunks = itertools.batched(names if len(names) >= _MANY else (), _AT_ONCE, strict=False)
    jobs = [pool.submit(_skim_files, each) for each in chunks]
    try:
        yield lambda: {name: found for job in jobs if not job.exception() for name, found in job.result()}
    finally:
        pool.shutdown(cancel_futures=True)


def _skim_files(names: Sequence[str]) -> list[tuple[str, Skim]]:
    found = []
    for name in names:
        with suppress(OSError), open(name, "rb", buffering=0) as file:  # noqa: PTH123 (a Path takes as long as reading)
            if (size := os.fstat(file.fileno()).st_size) <= SMALL and len(data := file.read(size)) == size:
                found.append((name, skim(data)))
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
