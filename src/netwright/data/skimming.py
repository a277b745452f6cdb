"""Reads many small JPEGs in other processes, while the main one parses their annotations.

They run this file as a script, so it imports nothing but the standard library. Multiprocessing would import the user's
own script again, and after a subinterpreter has run, torch refuses to compute gradients.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

SMALL = 100_000  # bytes
_MANY, _MOST_WORKERS = 10_000, 4  # files, and processes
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
    count = min(max(1, (os.process_cpu_count() or 1) - 1), _MOST_WORKERS) if len(names) >= _MANY else 0
    with ExitStack() as stack:
        outputs = []
        for i in range(count):
            command = [sys.executable, "-I", "-S", __file__]
            worker = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL))
            stack.callback(worker.kill)
            assert worker.stdin and worker.stdout
            with worker.stdin:
                worker.stdin.write(json.dumps(names[i::count]).encode())
            outputs.append(worker.stdout)
        yield lambda: {name: tuple(found) for each in outputs for name, found in json.loads(each.read() or "[]")}


def _skim_files(names: Sequence[str]) -> list[tuple[str, Skim]]:
    found = []
    for name in names:
        with suppress(OSError), open(name, "rb", buffering=0) as file:  # noqa: PTH123 (a Path takes as long as reading)
            if (size := os.fstat(file.fileno()).st_size) <= SMALL and len(data := file.read(size)) == size:
                found.append((name, skim(data)))
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


if __name__ == "__main__":
    print(json.dumps(_skim_files(json.load(sys.stdin))))
