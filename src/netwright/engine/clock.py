"""The budget, and an account of where it goes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Clock:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._start = self._since = time.monotonic()
        self._spent: dict[str, float] = defaultdict(float, training=0.0, scoring=0.0)
        self._activity = "other"

    def carry_over(self, spent: Mapping[str, float]) -> None:
        """Add the time of a run's earlier sittings."""
        for activity, seconds in spent.items():
            self._spent[activity] += seconds
            self._start -= seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def at(self, elapsed: float) -> float:
        """That moment of the run, by `time.monotonic`."""
        return self._start + elapsed

    @property
    def remaining(self) -> float:
        return self.budget - self.elapsed

    @contextmanager
    def spending(self, activity: str) -> Iterator[None]:
        outer = self._switch(activity)
        try:
            yield
        finally:
            self._switch(outer)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """For the first download of weights, which the budget does not cover."""
        self._switch(self._activity)
        try:
            yield
        finally:
            self._start, self._since = self._start + time.monotonic() - self._since, time.monotonic()

    def breakdown(self) -> dict[str, float]:
        self._switch(self._activity)
        return {activity: round(seconds, 2) for activity, seconds in self._spent.items()}

    def _switch(self, activity: str) -> str:
        before, now = self._activity, time.monotonic()
        self._spent[before] += now - self._since
        self._activity, self._since = activity, now
        return before
