"""Libraries' warnings."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_REDIRECTING = threading.Lock()


@contextmanager
def quietly() -> Iterator[None]:
    """Exporters and quantisers warn and advise of matters that a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def without_native_messages() -> Iterator[None]:
    """For libraries that write to standard error from C++, and have no switch for it."""
    with _REDIRECTING, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)
