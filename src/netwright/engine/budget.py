"""The budget, and an account of where it goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

type Clock = Callable[[], float]  # in seconds. All the engine's times come from one, which tests replace.


UNLIMITED = 1e9  # seconds


class Budget:
    def __init__(self, seconds: float, clock: Clock = time.monotonic) -> None:
        self.seconds, self._clock = seconds, clock
        self._start = self._since = self._clock()
        self.spent: dict[str, float] = defaultdict(float, training=0.0, scoring=0.0)
        self._activity = "other"

    def carry_over(self, spent: Mapping[str, float]) -> None:
        """Add the time of a run before it was resumed."""
        for activity, seconds in spent.items():
            self.spent[activity] += seconds
            self._start -= seconds

    def now(self) -> float:
        """Seconds since the run began."""
        return self._clock() - self._start

    @property
    def remaining(self) -> float:
        return self.seconds - self.now()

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
            self._start, self._since = self._start + self._clock() - self._since, self._clock()

    def breakdown(self) -> dict[str, float]:
        self._switch(self._activity)
        return {activity: round(seconds, 2) for activity, seconds in self.spent.items()}

    def _switch(self, activity: str) -> str:
        before, now = self._activity, self._clock()
        self.spent[before] += now - self._since
        self._activity, self._since = activity, now
        return before
