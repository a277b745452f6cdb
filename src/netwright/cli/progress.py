"""Progress on standard error: a live display on a terminal, and plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress as Bars
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from netwright.cli.output import printable, table
from netwright.engine.budget import UNLIMITED
from netwright.engine.progress import Progress, ProgressCallback

_QUIET_SECONDS = 30  # the longest that plain output stays silent
_REFRESH_SECONDS = 0.25


def _time(seconds: float) -> str:
    return "?" if seconds >= UNLIMITED else f"{int(seconds // 60)}:{int(seconds % 60):02}"


@contextmanager
def watching() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    # It redraws only when called, never from a thread of its own that could disturb a timing.
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield _Display(live)


@contextmanager
def counting(activity: str) -> Iterator[Callable[[int, int], None]]:
    """For work of a known amount: a bar on a terminal, and a line for each tenth elsewhere."""
    tenths = -1
    with Bars(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
        bar = bars.add_task(activity, total=None)

        def show(done: int, total: int) -> None:
            nonlocal tenths
            bars.update(bar, completed=done, total=total)
            if bars.disable and 10 * done // total > tenths:
                tenths = 10 * done // total
                print(f"{activity}: {done} of {total}", file=sys.stderr, flush=True)

        yield show


class _Lines:
    def __init__(self) -> None:
        self._last = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.message or progress.elapsed - self._last > _QUIET_SECONDS:
            self._last = progress.elapsed
            count = len(progress.standings)
            message = progress.message or (f"training {count} candidate(s)" if count else "still working")
            times = f"[{_time(progress.elapsed)}/{_time(progress.budget)}]"
            print(f"{times} {progress.stage}: {printable(message)}", file=sys.stderr, flush=True)


class _Display:
    def __init__(self, live: Live) -> None:
        self._live, self._last, self._latest = live, 0.0, ""

    def __call__(self, progress: Progress) -> None:
        if progress.message and progress.message.startswith("trial "):
            self._latest = progress.message
        elif progress.message:
            self._live.console.print(printable(progress.message), markup=False, highlight=False, emoji=False)
        elif progress.elapsed - self._last < _REFRESH_SECONDS:
            return
        self._last = progress.elapsed
        heading = Table.grid(padding=(0, 2))
        bar = ProgressBar(progress.budget, progress.elapsed, width=40)
        heading.add_row(f"[bold]{progress.stage}", bar, f"{_time(progress.elapsed)} of {_time(progress.budget)}")
        rows = [
            (str(each.trial), f"{each.latency_ms:.2f}", "" if each.score is None else f"{each.score:.3f}", each.summary)
            for each in sorted(progress.standings, key=lambda each: each.latency_ms)
        ]
        standings = [table((">trial", ">ms", ">score so far", "architecture"), rows)] if rows else []
        self._live.update(Group(heading, *standings, Text(self._latest, style="dim")), refresh=True)
