"""The teacher's part in a run: its features, its turns in training, and labels for images that have none."""

import itertools

from netwright.core.architecture import Architecture
from netwright.data.dataset import Sample
from netwright.engine.evaluator import Evaluator
from netwright.engine.executors.base import Executor
from netwright.engine.failures import CandidateError
from netwright.engine.teacher_choice import ENOUGH_TO_LABEL
from netwright.engine.trial_log import TEACHER, Candidate, TrialLog

_FEATURE_SHARE, _LABELLING_SHARE = 0.4, 0.35  # of the time that is left, at most
_SHARE_BEFORE_LABELLING = 0.6  # of the steps, since all that follows depends on its labels
_TEACHER_LABELLING = 0.2  # of the budget, at most
_CHUNK = 8  # images that are labelled between looks at the clock
_CHEAP_STEPS = 3  # on a whole image's cached features, for each step of the other candidates
_EXPORT_TIMINGS, _TIMING_CALLS = 5, 10


class Teaching:
    """The teacher takes no part in the rounds, since scoring it would take too long. It is a finalist from the start,
    if `delivered`, and it is within the latency limit."""

    def __init__(
        self, teacher: Architecture | None, executor: Executor, evaluator: Evaluator, log: TrialLog, *, delivered: bool
    ) -> None:
        self._teacher, self._executor, self._evaluator, self._log = teacher, executor, evaluator, log
        self._weights, self._budget, self._delivered = log.weights, log.budget, delivered
        self._unlabelled = log.weights.task.dataset.unlabelled

    @property
    def finalist(self) -> Candidate | None:
        teacher = self._log.teacher
        return teacher if teacher and self._delivered and teacher.latency_ms <= self._evaluator.limit.ms else None

    @property
    def export_seconds(self) -> float:
        if not (teacher := self.finalist):
            return 0
        calls = len(self._evaluator.validation) + _TIMING_CALLS
        return _EXPORT_TIMINGS * self._log.state.teacher_timing_seconds + calls * teacher.latency_ms / 1000

    @property
    def has_images_to_label(self) -> bool:
        return bool(self._unlabelled)

    @property
    def _teacher_labels(self) -> bool:
        """Whether it is still to label images, and has the time."""
        if not (teacher := self._log.teacher) or not self._unlabelled:
            return False
        seconds = min(len(self._unlabelled), ENOUGH_TO_LABEL) * teacher.latency_ms / 1000
        quick = self._weights.trainer.device.type != "cpu" or seconds <= _TEACHER_LABELLING * self._budget.seconds
        return quick or teacher.architecture.image_level  # it then learns at once, so even a few of its labels are best

    def begin(self, seeds: list[Architecture]) -> None:
        """Admit the teacher, and work out its features, or those of a seed that holds a foundation model."""
        log, state, teacher, before = self._log, self._log.state, self._teacher, self._budget.now()
        if teacher and teacher not in log.tried:
            with log.transaction():
                self._admit(log.open(teacher, None, role=TEACHER))
        for each in [log.teacher.architecture] if log.teacher else seeds[:1]:
            if self._weights.task.is_cached(each):
                log.report(f"working out the features of {each.backbone.family} for the training images")
                self._executor.cache_features(each, _FEATURE_SHARE * self._budget.remaining, log.report)
        if not self._weights.trainer.steps:
            state.start += self._budget.now() - before

    def _admit(self, teacher: Candidate) -> None:
        try:
            teacher.latency_ms = self._evaluator.measure_latency(teacher.architecture)
            self._log.state.teacher_timing_seconds = self._evaluator.timing_seconds
            if not self._delivered:  # the one network in training is no relative of it
                self._weights.isolate(teacher.architecture, None)
            self._log.record(teacher, "started", "the teacher")
        except CandidateError as error:
            self._log.record(teacher, "failed", str(error))
            self._weights.task.features.full = True  # or distillation would go on to work them out

    def shares(self, others: float) -> dict[Architecture, float]:
        """Its share of the steps, beside the sum of the others'. None once it has nothing more to give."""
        teacher, trainer = self._log.teacher, self._weights.trainer
        if not teacher or not (self.finalist or self._teacher_labels):
            return {}
        share, architecture = self._weights.policy.teacher_steps, teacher.architecture
        share = max(share, _SHARE_BEFORE_LABELLING * self._teacher_labels)
        if trainer.task.is_cached(architecture):
            return {architecture: others * (_CHEAP_STEPS if architecture.image_level else share / (1 - share))}
        slowest = max(each.latency_ms for each in self._log.active) if trainer.device.type == "cpu" else 0
        return {architecture: others * share / (1 - share) * min(1, slowest / teacher.latency_ms or 1)}

    def label(self, leader: Candidate) -> None:
        """By the teacher, unless the leader scores better or the teacher is too slow."""
        log, candidates = self._log, [leader, self._log.teacher if self._teacher_labels else None]
        images, self._unlabelled = self._unlabelled, []
        until = self._budget.now() + _LABELLING_SHARE * self._budget.remaining
        labellers, labelled, seen = {}, list[Sample](), 0
        with self._budget.spending("labelling"):
            for candidate in filter(None, candidates):
                try:
                    labellers[candidate] = self._evaluator.labeller(candidate.architecture)
                except CandidateError:  # it will fail for good when it is next scored
                    continue
            if not labellers:
                return
            best = max(labellers, key=lambda each: labellers[each][0])
            fitness, label = labellers[best]
            for some in itertools.batched(images, _CHUNK, strict=False):
                labelled, seen = labelled + label(some), seen + len(some)
                log.report()
                if self._budget.now() > until:
                    break
        self._weights.trainer.learn_from(labelled)
        score = self._weights.task.reported(fitness)
        log.report(
            f"trial {best.number}, with a score of {score:.3f}, labelled {seen} of {len(images)} unlabelled images"
        )
