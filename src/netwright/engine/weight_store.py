"""Holds the candidates' weights: who trains which, and saving them. It decides and records nothing."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from netwright.core.architecture import Architecture
from netwright.core.files import Value
from netwright.engine.budget import Budget
from netwright.engine.checkpoint import Checkpoint
from netwright.engine.failures import CandidateError, failing_as
from netwright.engine.policy import SearchPolicy
from netwright.nets.folding import folded
from netwright.nets.network import Builder, Network
from netwright.nets.remap import remap
from netwright.nets.trellis.latency import Times
from netwright.spaces.auto_deeplab import Relaxation
from netwright.training.bilevel import Bilevel
from netwright.training.memory import persist
from netwright.training.packing import copied
from netwright.training.sharing import SharedWeights
from netwright.training.trainer import Learner, Trainer

_BATCH_NORM_SHARE = 0.01  # of the budget, at most, for measuring one network's BatchNorm statistics
_SUPERNET = "supernet"


class CheckpointIndex(Value):
    """What a checkpoint's files are. Candidates go by their digests."""

    homes: dict[str, str]  # the assignments
    steps: dict[str, int]
    total_steps: int
    pools: tuple[str, ...]  # the weight sets
    origins: tuple[str, ...]  # the parents' weights
    supernet: bool

    @property
    def files(self) -> tuple[str, ...]:
        return *self.pools, *self.origins, *[_SUPERNET] * self.supernet


class WeightStore:
    """A weight set is one set of shared tensors with its optimiser's state. A candidate trains the set of its
    weight-sharing group, unless it has been assigned another."""

    def __init__(self, trainer: Trainer, builder: Builder, budget: Budget, policy: SearchPolicy) -> None:
        self.trainer, self.task, self.builder, self.budget, self.policy = trainer, trainer.task, builder, budget, policy
        self.sets: dict[str, SharedWeights] = defaultdict(SharedWeights)
        self.assignments: dict[str, str] = {}  # from a candidate's digest to its set's key
        self.learners: dict[Architecture, Learner] = {}
        self._earlier_steps = Counter[str]()  # of each candidate, before its learner was made
        self._parents: dict[str, dict[str, Tensor]] = {}  # weights that later candidates start from
        self._supernet: Bilevel | None = None
        self._supernet_state: dict[str, Tensor] = {}
        self._saved: dict[str, tuple[object, int]] = {}  # each file's source, and its count of changes at the time

    def key(self, architecture: Architecture) -> str:
        group = hashlib.sha256(architecture.sharing_group.encode()).hexdigest()[:12]
        return self.assignments.get(architecture.digest, f"shared-{group}")

    def learner(self, architecture: Architecture) -> Learner:
        if architecture not in self.learners:
            self._register(self.builder.build(architecture))
        return self.learners[architecture]

    def steps(self, architecture: Architecture) -> int:
        learner = self.learners.get(architecture)
        return self._earlier_steps[architecture.digest] + (learner.steps if learner else 0)

    def keep_as_parents(self, architectures: Sequence[Architecture]) -> None:
        """Keep these candidates' weights as they are now, in place of any kept before."""
        with self.budget.spending("scoring"):
            self._parents = {
                f"origin-{each.digest}": copied(self.recalibrated(each).state_dict()) for each in architectures
            }

    def isolate(self, architecture: Architecture, origin: Architecture | None) -> None:
        """Give a candidate a weight set of its own: new weights, or those kept of `origin`, remapped."""
        with failing_as("building"), self.budget.spending("training"):
            network = self.builder.build(architecture)
            if origin:
                remap(network, self._parents[f"origin-{origin.digest}"])
            self._earlier_steps[architecture.digest] = self.steps(architecture)
            self.assignments[architecture.digest] = key = f"own-{architecture.digest}"
            self.sets[key] = SharedWeights()
            self._register(network)

    def attach(self, architecture: Architecture, parent: Architecture | None) -> None:
        """Have a candidate share its parent's own weight set, unless it is training already."""
        if parent and parent.digest in self.assignments and architecture not in self.learners:
            self.assignments.setdefault(architecture.digest, self.assignments[parent.digest])

    def release(self, architecture: Architecture) -> None:
        """Forget a candidate. What it learned stays in a weight set that it shared."""
        self.learners.pop(architecture, None)
        self._earlier_steps.pop(architecture.digest, None)
        if (key := self.assignments.pop(architecture.digest, None)) and key not in self.assignments.values():
            self.sets.pop(key, None)

    def recalibrated(self, architecture: Architecture, *, final: bool = False) -> Network:
        """A candidate's network, ready to predict."""
        learner, batches = self.learner(architecture), self.policy.batch_norm_batches[final]
        if learner.failure:
            raise CandidateError(learner.failure)
        seconds = _BATCH_NORM_SHARE * self.budget.seconds
        return persist(learner.network, lambda: self.trainer.recalibrate_batch_norm(learner, batches, seconds))

    def scored[Result](self, architecture: Architecture, use: Callable[[Network], Result]) -> Result:
        """What `use` makes of a candidate's network, ready to predict."""

        def work() -> Result:
            with folded(network := self.recalibrated(architecture)):
                return use(network)

        with failing_as("scoring"), self.budget.spending("scoring"):
            return persist(self.learner(architecture).network, work)

    @contextmanager
    def supernet(self, relaxation: Relaxation, times: Times) -> Iterator[Bilevel]:
        """It is saved with the weight sets until the block has run to its end."""
        trainer = self.trainer
        with self.budget.spending("training"):
            self._supernet = Bilevel(
                self.task, trainer.samples, self.builder.classes, relaxation, times, trainer.device, trainer.seed
            )
            if self._supernet_state:
                self._supernet.load(self._supernet_state)
            yield self._supernet
        self._supernet, self._supernet_state = None, {}

    def save(self, checkpoint: Checkpoint) -> CheckpointIndex:
        """Write what has changed. Each file is whole by itself, so they need not be of one moment."""
        trained = self.sets | ({_SUPERNET: self._supernet} if self._supernet else {})
        versions: dict[str, tuple[Any, int]] = {key: (each, each.changes) for key, each in trained.items()}
        versions |= {key: (tensors, 0) for key, tensors in self._parents.items()}
        for key, (source, changes) in versions.items():
            saved = self._saved.get(key)
            if not (saved and saved[0] is source and saved[1] == changes):
                checkpoint.save(key, source if key in self._parents else source.state())
        self._saved = versions
        return CheckpointIndex(
            homes=self.assignments,
            steps=dict(self._earlier_steps) | {each.digest: self.steps(each) for each in self.learners},
            total_steps=self.trainer.steps,
            pools=tuple(self.sets),
            origins=tuple(self._parents),
            supernet=bool(self._supernet or self._supernet_state),
        )

    def restore(self, checkpoint: Checkpoint, index: CheckpointIndex) -> None:
        self.assignments = dict(index.homes)
        self._earlier_steps = Counter(index.steps)
        self.trainer.steps = index.total_steps
        self.trainer.reshuffle(index.total_steps)
        for key in index.pools:
            self.sets[key].load(checkpoint.load(key), self.trainer.device)
            self._saved[key] = self.sets[key], self.sets[key].changes
        self._parents = {key: checkpoint.load(key) for key in index.origins}
        self._supernet_state = checkpoint.load(_SUPERNET) if index.supernet else {}

    def _register(self, network: Network) -> None:
        weights = self.sets[self.key(network.architecture)]
        self.learners[network.architecture] = persist(network, lambda: self.trainer.register(network, weights))
