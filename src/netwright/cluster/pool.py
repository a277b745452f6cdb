"""Workers that may come and go. A job that a worker takes with it is given to another."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol

from netwright.core.errors import NetwrightError

_ATTEMPTS = 3  # of one job, and of spawning for one place with no job done in between
_MOST_WAIT = 180  # seconds for workers to start, or to take one parcel of data
_TICK = 0.05


class WorkerLostError(Exception):
    """A worker has died, or cannot be reached."""


class WorkerHandle(Protocol):
    """One worker."""

    def call(self, method: str, *arguments: object) -> Any: ...

    def terminate(self) -> None:
        """A call in progress then raises `WorkerLostError`."""


@dataclass(frozen=True)
class _Timed:
    """A worker that is terminated if a call takes too long."""

    worker: WorkerHandle
    seconds: float

    def call(self, method: str, *arguments: object) -> Any:
        timer = threading.Timer(self.seconds, self.terminate)
        timer.daemon, start = True, time.monotonic()
        timer.start()
        try:
            return self.worker.call(method, *arguments)
        except WorkerLostError:
            if time.monotonic() - start < self.seconds:
                raise
            raise WorkerLostError(f"it gave no answer in {self.seconds:.0f} s") from None
        finally:
            timer.cancel()

    def terminate(self) -> None:
        self.worker.terminate()


@dataclass
class _Pending:
    job: object
    seconds: float
    attempts: int = 0
    result: Future[Any] = field(default_factory=Future)


class WorkerPool:
    """Each place has a thread that spawns a worker, initialises it, feeds it jobs, and replaces it if it is lost."""

    def __init__(self, spawn: Callable[[int], WorkerHandle], size: int, *, local: bool) -> None:
        self.size, self.local, self._spawn = size, local, spawn  # local workers can read this machine's files
        self.messages: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._queue: queue.SimpleQueue[_Pending] = queue.SimpleQueue()
        self._initialiser: Future[Callable[[WorkerHandle], None]] = Future()
        self._workers: dict[int, WorkerHandle] = {}
        self._speeds: dict[int, float] = {}
        self._ready: set[int] = set()
        self._closed, self._fault = False, "none answered in time"
        self._threads = [threading.Thread(target=self._serve, args=(place,), daemon=True) for place in range(size)]
        for thread in self._threads:
            thread.start()

    @property
    def ready(self) -> int:
        return len(self._ready)

    def steps_per_second(self) -> float:
        """That of the slowest worker, once they have started."""
        self._await(lambda place: place in self._speeds)
        return min(self._speeds.values())

    def initialise(self, initialiser: Callable[[WorkerHandle], None]) -> None:
        """Prepare every worker, and any that replaces one."""
        self._initialiser.set_result(initialiser)
        self._await(lambda place: place in self._ready)

    def run(
        self, jobs: Sequence[Any], tick: Callable[[], None], fallback: Callable[[Any], Any], seconds: float = _MOST_WAIT
    ) -> list[Any]:
        """Each job's result, or a `WorkerLostError` if it outlived its workers. While there are none, `fallback` works.
        A worker that takes over `seconds` counts as lost, and the next gets twice as long."""
        all_pending = [_Pending(job, seconds) for job in jobs]
        for pending in all_pending:
            self._queue.put(pending)
        while wait([pending.result for pending in all_pending], _TICK).not_done:
            tick()
            if not self._ready and (waiting := self._next()):
                waiting.result.set_result(fallback(waiting.job))
        return [pending.result.result() for pending in all_pending]

    def close(self) -> None:
        self._closed = True
        self._initialiser.cancel()
        for worker in list(self._workers.values()):
            worker.terminate()
        for thread in self._threads:
            thread.join(5)

    def _await(self, done: Callable[[int], bool]) -> None:
        until = time.monotonic() + _MOST_WAIT
        while any(thread.is_alive() and not done(place) for place, thread in enumerate(self._threads)):
            # Sending data takes as long as it takes, so long as each parcel arrives in time.
            sending = self._initialiser.done() and (self._speeds.keys() & self._workers.keys()) - self._ready
            if time.monotonic() > until and not sending:
                break
            time.sleep(_TICK)
        if not any(map(done, range(self.size))):
            raise NetwrightError(f"No worker could start: {self._fault}")

    def _next(self) -> _Pending | None:
        try:
            return self._queue.get(timeout=_TICK)
        except queue.Empty:
            return None

    def _serve(self, place: int) -> None:
        failures = 0
        while failures < _ATTEMPTS and not self._closed:
            try:
                self._workers[place] = worker = self._spawn(place)
                self._speeds[place] = worker.call("steps_per_second")
                self._initialiser.result()(_Timed(worker, _MOST_WAIT))
                self._ready.add(place)
                while not self._closed:
                    if pending := self._next():
                        self._work(worker, pending)
                        failures = 0
            except Exception as error:  # whatever it was, the others go on
                failures, self._fault = failures + 1, (str(error).strip() or repr(error)).splitlines()[-1]
                if not self._closed:
                    self.messages.put(f"worker {place + 1} was lost, and its work goes to another: {self._fault}")
            finally:
                self._ready.discard(place)
                if lost := self._workers.pop(place, None):
                    lost.terminate()

    def _work(self, worker: WorkerHandle, pending: _Pending) -> None:
        try:
            pending.result.set_result(_Timed(worker, pending.seconds * 2**pending.attempts).call("run", pending.job))
        except Exception as error:
            pending.attempts += 1
            if pending.attempts < _ATTEMPTS:
                self._queue.put(pending)
            else:
                pending.result.set_result(WorkerLostError(f"it took down {_ATTEMPTS} workers: {error}"))
            raise
