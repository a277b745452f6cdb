"""Ctrl-C and SIGTERM as a request, which the run honours at its next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class StoppedError(BaseException):
    """Raised at such a point."""


@contextmanager
def stoppable() -> Iterator[threading.Event]:
    """A second signal ends the run at once. A program's own handlers are left alone."""
    requested = threading.Event()

    def handle(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    usual |= {getattr(signal, "SIGBREAK", signal.SIGTERM): signal.SIG_DFL}  # which stands for it on Windows
    main = threading.current_thread() is threading.main_thread()
    taken = {
        number: signal.signal(number, handle) for number in usual if main and signal.getsignal(number) == usual[number]
    }
    try:
        yield requested
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
