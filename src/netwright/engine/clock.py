"""The budget, and an account of where it goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._start = time.monotonic()
        self._spent: dict[str, float] = defaultdict(float, training=0.0, scoring=0.0)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def deadline(self) -> float:
        """When the budget ends, by `time.monotonic`."""
        return self._start + self.budget

    @property
    def remaining(self) -> float:
        return self.budget - self.elapsed

    @contextmanager
    def spending(self, activity: str) -> Iterator[None]:
        """Blocks do not nest."""
        start = time.monotonic()
        try:
            yield
        finally:
            self._spent[activity] += time.monotonic() - start

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """For the first download of weights, which the budget does not cover."""
        start = time.monotonic()
        yield
        self._start += time.monotonic() - start

    def breakdown(self) -> dict[str, float]:
        spent = {**self._spent, "other": self.elapsed - sum(self._spent.values())}
        return {activity: round(seconds, 2) for activity, seconds in spent.items()}
