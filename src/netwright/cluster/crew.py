"""Workers that may come and go. A job that a worker takes with it is given to another."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol

from netwright.core.errors import NetwrightError

_ATTEMPTS = 3  # of one job, and of hiring for one place with no job done in between
_MOST_WAIT = 180  # seconds for workers to start, or to take one parcel of data
_TICK = 0.05


class LostError(Exception):
    """A worker has died, or cannot be reached."""


class Hand(Protocol):
    """One worker."""

    def call(self, method: str, *arguments: object) -> Any: ...

    def dismiss(self) -> None:
        """A call in progress then raises `LostError`."""


@dataclass(frozen=True)
class _Timed:
    """A worker that is dismissed if a call takes too long."""

    hand: Hand
    seconds: float

    def call(self, method: str, *arguments: object) -> Any:
        timer = threading.Timer(self.seconds, self.dismiss)
        timer.daemon, start = True, time.monotonic()
        timer.start()
        try:
            return self.hand.call(method, *arguments)
        except LostError:
            if time.monotonic() - start < self.seconds:
                raise
            raise LostError(f"it gave no answer in {self.seconds:.0f} s") from None
        finally:
            timer.cancel()

    def dismiss(self) -> None:
        self.hand.dismiss()


@dataclass
class _Order:
    job: object
    seconds: float
    attempts: int = 0
    result: Future[Any] = field(default_factory=Future)


class Crew:
    """Each place has a thread that hires a worker, briefs it, feeds it jobs, and replaces it if it is lost."""

    def __init__(self, hire: Callable[[int], Hand], size: int, *, local: bool) -> None:
        self.size, self.local, self._hire = size, local, hire  # local workers can read this machine's files
        self.news: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._orders: queue.SimpleQueue[_Order] = queue.SimpleQueue()
        self._briefing: Future[Callable[[Hand], None]] = Future()
        self._hands: dict[int, Hand] = {}
        self._paces: dict[int, float] = {}
        self._ready: set[int] = set()
        self._closed, self._fault = False, "none answered in time"
        self._threads = [threading.Thread(target=self._serve, args=(place,), daemon=True) for place in range(size)]
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> int:
        return len(self._ready)

    def pace(self) -> float:
        """That of the slowest worker, once they have started."""
        self._await(lambda place: place in self._paces)
        return min(self._paces.values())

    def brief(self, briefing: Callable[[Hand], None]) -> None:
        """Prepare every worker, and any that replaces one."""
        self._briefing.set_result(briefing)
        self._await(lambda place: place in self._ready)

    def run(
        self, jobs: Sequence[Any], tick: Callable[[], None], stand_in: Callable[[Any], Any], seconds: float = _MOST_WAIT
    ) -> list[Any]:
        """Each job's result, or a `LostError` if it outlived its workers. While there are none, `stand_in` works.
        A worker that takes over `seconds` counts as lost, and the next gets twice as long."""
        orders = [_Order(job, seconds) for job in jobs]
        for order in orders:
            self._orders.put(order)
        while wait([order.result for order in orders], _TICK).not_done:
            tick()
            if not self._ready and (waiting := self._next()):
                waiting.result.set_result(stand_in(waiting.job))
        return [order.result.result() for order in orders]

    def close(self) -> None:
        self._closed = True
        self._briefing.cancel()
        for hand in list(self._hands.values()):
            hand.dismiss()
        for thread in self._threads:
            thread.join(5)

    def _await(self, done: Callable[[int], bool]) -> None:
        until = time.monotonic() + _MOST_WAIT
        while any(thread.is_alive() and not done(place) for place, thread in enumerate(self._threads)):
            # Sending data takes as long as it takes, so long as each parcel arrives in time.
            sending = self._briefing.done() and (self._paces.keys() & self._hands.keys()) - self._ready
            if time.monotonic() > until and not sending:
                break
            time.sleep(_TICK)
        if not any(map(done, range(self.size))):
            raise NetwrightError(f"No worker could start: {self._fault}")

    def _next(self) -> _Order | None:
        try:
            return self._orders.get(timeout=_TICK)
        except queue.Empty:
            return None

    def _serve(self, place: int) -> None:
        failures = 0
        while failures < _ATTEMPTS and not self._closed:
            try:
                self._hands[place] = hand = self._hire(place)
                self._paces[place] = hand.call("pace")
                self._briefing.result()(_Timed(hand, _MOST_WAIT))
                self._ready.add(place)
                while not self._closed:
                    if order := self._next():
                        self._work(hand, order)
                        failures = 0
            except Exception as error:  # whatever it was, the others go on
                failures, self._fault = failures + 1, (str(error).strip() or repr(error)).splitlines()[-1]
                if not self._closed:
                    self.news.put(f"worker {place + 1} was lost, and its work goes to another: {self._fault}")
            finally:
                self._ready.discard(place)
                if lost := self._hands.pop(place, None):
                    lost.dismiss()

    def _work(self, hand: Hand, order: _Order) -> None:
        try:
            order.result.set_result(_Timed(hand, order.seconds * 2**order.attempts).call("run", order.job))
        except Exception as error:
            order.attempts += 1
            if order.attempts < _ATTEMPTS:
                self._orders.put(order)
            else:
                order.result.set_result(LostError(f"it took down {_ATTEMPTS} workers: {error}"))
            raise
