"""Holds the candidates' weights, trains them and gives them proxy scores. It decides and records nothing."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.core.errors import NO_MEMORY, NetwrightError, is_out_of_memory
from netwright.core.files import Value
from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.engine.checkpoint import Checkpoint
from netwright.engine.clock import Clock
from netwright.nets.folding import folded
from netwright.nets.network import Builder, Network
from netwright.nets.remap import remap
from netwright.nets.trellis.latency import Times
from netwright.spaces.auto_deeplab import Relaxation
from netwright.tasks.base import Judge, Task
from netwright.tasks.mirroring import safe_flips, with_every_class
from netwright.training.bilevel import Bilevel
from netwright.training.packing import copied
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Learner, Schedule, Trainer

PROXY_BATCHES = 4  # over which BatchNorm statistics are measured
_SETTLING_SHARE = 0.01  # of the budget, at most, for one such measurement
_SUPERNET = "supernet"
_LOG = logging.getLogger(__name__)
Tick = Callable[[], None]


class CandidateError(NetwrightError):
    """One candidate cannot go on. The search can."""

    @property
    def out_of_memory(self) -> bool:
        """Then it may do well elsewhere, or later."""
        return bool(NO_MEMORY.search(str(self)))


class Index(Value):
    """What a checkpoint's files are. Candidates go by their digests."""

    homes: dict[str, str]
    steps: dict[str, int]
    total_steps: int
    pools: tuple[str, ...]
    origins: tuple[str, ...]
    supernet: bool

    @property
    def files(self) -> tuple[str, ...]:
        return *self.pools, *self.origins, *[_SUPERNET] * self.supernet


class Workshop:
    """A pool is one set of weights with its optimiser's state. A candidate's home is the pool that it trains: that of
    its lineage, unless it has been given another."""

    judge: Judge  # on the images for proxy scores

    def __init__(self, task: Task, builder: Builder, trainer: Trainer, clock: Clock) -> None:
        self.task, self.builder, self.trainer, self._clock = task, builder, trainer, clock
        self.flips, self.scoring_seconds = Flips(), 0.0
        self.pools: dict[str, SharedWeights] = defaultdict(SharedWeights)
        self.homes: dict[str, str] = {}
        self.learners: dict[Architecture, Learner] = {}
        self._earlier_steps = Counter[str]()  # of each candidate, before its learner was made
        self._origins: dict[str, dict[str, Tensor]] = {}
        self._supernet: Bilevel | None = None
        self._supernet_state: dict[str, Tensor] = {}
        self._saved: dict[str, tuple[object, int]] = {}  # each file's source, and its count of changes at the time

    @property
    def width(self) -> int:
        """How many trials it can run at once."""
        return 1

    def home(self, architecture: Architecture) -> str:
        lineage = hashlib.sha256(architecture.lineage.encode()).hexdigest()[:12]
        return self.homes.get(architecture.digest, f"shared-{lineage}")

    def learner(self, architecture: Architecture) -> Learner:
        if architecture not in self.learners:
            self._enrol(self.builder.build(architecture))
        return self.learners[architecture]

    def steps(self, architecture: Architecture) -> int:
        learner = self.learners.get(architecture)
        return self._earlier_steps[architecture.digest] + (learner.steps if learner else 0)

    def set_origins(self, architectures: Sequence[Architecture]) -> None:
        """Keep these candidates' weights as they are now, in place of any kept before."""
        with self._clock.spending("scoring"):
            self._origins = {
                f"origin-{each.digest}": copied(self.settled(each, PROXY_BATCHES).state_dict())
                for each in architectures
            }

    def isolate(self, architecture: Architecture, origin: Architecture | None) -> None:
        """Give a candidate a pool of its own: new weights, or those kept of `origin`, remapped."""
        with failing_as("building"), self._clock.spending("training"):
            network = self.builder.build(architecture)
            if origin:
                remap(network, self._origins[f"origin-{origin.digest}"])
            self._earlier_steps[architecture.digest] = self.steps(architecture)
            self.homes[architecture.digest] = key = f"own-{architecture.digest}"
            self.pools[key] = SharedWeights()
            self._enrol(network)

    def attach(self, architecture: Architecture, parent: Architecture | None) -> None:
        """Have a candidate share its parent's own pool, unless it is training already."""
        if parent and parent.digest in self.homes and architecture not in self.learners:
            self.homes.setdefault(architecture.digest, self.homes[parent.digest])

    def release(self, architecture: Architecture) -> None:
        """Forget a candidate. What it learned stays in a pool that it shared."""
        self.learners.pop(architecture, None)
        self._earlier_steps.pop(architecture.digest, None)
        if (key := self.homes.pop(architecture.digest, None)) and key not in self.homes.values():
            self.pools.pop(key, None)

    def train(self, shares: Mapping[Architecture, float], schedule: Schedule, until: float, tick: Tick) -> None:
        with self._clock.spending("training"):
            learners = {self.learner(architecture): share for architecture, share in shares.items()}
            self.trainer.train(learners, schedule, until, self.flips, tick)

    def scores(self, architectures: Sequence[Architecture], tick: Tick) -> list[float | CandidateError]:
        results: list[float | CandidateError] = []
        start = time.monotonic()
        for architecture in architectures:
            try:
                results.append(self.score(architecture))
            except CandidateError as error:
                results.append(error)
            self.scoring_seconds = (time.monotonic() - start) / len(results)
            tick()
        return results

    def try_out(
        self, architectures: Sequence[Architecture], steps: int, seconds: float, tick: Tick
    ) -> list[float | CandidateError]:
        """Separate trials: train each until its pool has had `steps` or `seconds`, and score it."""
        for architecture in architectures:
            pool = self.pools[self.home(architecture)]
            start = time.monotonic() - pool.seconds
            self.train({architecture: 1}, Schedule(start, start + seconds, steps, pool.steps), start + seconds, tick)
        return self.scores(architectures, tick)

    def score(self, architecture: Architecture) -> float:
        """A proxy score: that of the weights so far, on part of the validation images."""
        with self._predicting(architecture) as network:
            return self.judge.score(network)

    def safe_flips(self, architecture: Architecture, validation: Sequence[Sample]) -> Flips | None:
        training = self.trainer.samples
        samples = validation if architecture.task == "embed" else with_every_class(validation, training)
        judge, classes = self.task.judge(samples), np.unique(np.concatenate([each.labels for each in training]))
        with self._predicting(architecture) as network:
            return safe_flips(lambda mirror: judge.respond(network, mirror), classes.tolist())

    @contextmanager
    def _predicting(self, architecture: Architecture) -> Iterator[Network]:
        with failing_as("scoring"), self._clock.spending("scoring"):
            network = self.settled(architecture, PROXY_BATCHES)
            with folded(network):
                yield network

    def settled(self, architecture: Architecture, batches: int) -> Network:
        learner = self.learner(architecture)
        if learner.failure:
            raise CandidateError(learner.failure)
        return self.trainer.settle(learner, batches, self.flips, _SETTLING_SHARE * self._clock.budget)

    @contextmanager
    def supernet(self, relaxation: Relaxation, times: Times) -> Iterator[Bilevel]:
        """It is saved with the pools until the block has run to its end."""
        trainer = self.trainer
        with self._clock.spending("training"):
            self._supernet = Bilevel(
                self.task, trainer.samples, self.builder.classes, relaxation, times, trainer.device, trainer.seed
            )
            if self._supernet_state:
                self._supernet.load(self._supernet_state)
            yield self._supernet
        self._supernet, self._supernet_state = None, {}

    def save(self, checkpoint: Checkpoint) -> Index:
        """Write what has changed. Each file is whole by itself, so they need not be of one moment."""
        trained = self.pools | ({_SUPERNET: self._supernet} if self._supernet else {})
        versions: dict[str, tuple[Any, int]] = {key: (each, each.changes) for key, each in trained.items()}
        versions |= {key: (tensors, 0) for key, tensors in self._origins.items()}
        for key, (source, changes) in versions.items():
            saved = self._saved.get(key)
            if not (saved and saved[0] is source and saved[1] == changes):
                checkpoint.save(key, source if key in self._origins else source.state())
        self._saved = versions
        return Index(
            homes=self.homes,
            steps=dict(self._earlier_steps) | {each.digest: self.steps(each) for each in self.learners},
            total_steps=self.trainer.steps,
            pools=tuple(self.pools),
            origins=tuple(self._origins),
            supernet=bool(self._supernet or self._supernet_state),
        )

    def restore(self, checkpoint: Checkpoint, index: Index) -> None:
        self.homes, self._earlier_steps, self.trainer.steps = dict(index.homes), Counter(index.steps), index.total_steps
        self.trainer.reshuffle(index.total_steps)
        for key in index.pools:
            self.pools[key].load(checkpoint.load(key), self.trainer.device)
            self._saved[key] = self.pools[key], self.pools[key].changes
        self._origins = {key: checkpoint.load(key) for key in index.origins}
        self._supernet_state = checkpoint.load(_SUPERNET) if index.supernet else {}

    def _enrol(self, network: Network) -> None:
        self.learners[network.architecture] = self.trainer.enrol(network, self.pools[self.home(network.architecture)])


@contextmanager
def failing_as(activity: str) -> Iterator[None]:
    try:
        yield
    except NetwrightError, OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        cause = "out of memory" if is_out_of_memory(error) else f"{type(error).__name__}: {error}"
        _LOG.warning("%s failed", activity, exc_info=True)
        raise CandidateError(f"{activity} failed: {cause}") from error
