"""From a front of finished models to a run's folders, front.json and report.

Models are staged in the checkpoint, one commit to the store decides, and only then do they appear. So a run that is
killed at any moment has either its old front or its new one.
"""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.files import write_bytes
from netwright.core.folders import unused
from netwright.core.images import fitted_size
from netwright.core.pareto import Point
from netwright.data.provenance import PROVENANCE, Provenance
from netwright.data.statistics import Statistics
from netwright.engine.evaluator import Evaluator, ExportedModel
from netwright.engine.finalize import Finalizer, FrontCandidate
from netwright.engine.schedulers.base import Scheduler
from netwright.engine.trial_log import TEACHER, TrialLog
from netwright.report.examples import examples
from netwright.report.page import write_report
from netwright.runs.evidence import Evidence, recommend
from netwright.runs.folder import MODELS, STAGED, Entry, Front, install_front
from netwright.runs.store import INT8
from netwright.runtime.card import CARD, GRAPH, WEIGHTS, Card, LargeImages, Matching, Pretrained, Resize, Thresholds
from netwright.spaces.sizing import Sizer, frame


def publish(scheduler: Scheduler[Any], origins: Mapping[str, Pretrained]) -> None:
    """After an interruption, the models are provisional: no trial ends, and resuming goes on training them."""
    log, evaluator = scheduler.log, scheduler.evaluator
    store, state = log.store, log.state
    if log.stop.is_set() and not log.weights.trainer.steps:
        return
    state.stage, state.finalists = "export", [each.number for each in (*log.active, log.teacher) if each]
    log.save()
    shutil.rmtree(store.folder / STAGED, ignore_errors=True)
    earlier = _earlier(log)
    with log.transaction():
        finalizer = Finalizer(scheduler, earlier)
        finalizer.run()
        front, state.finished = finalizer.front, not log.stop.is_set()
        staged = {each: _stage(log, evaluator, each, origins) for each in front}
        if state.finished:
            _record(log, finalizer.exported + earlier, {each: entry for each, (entry, _) in staged.items()})
            store.set_facts(order=scheduler.strategy.order, flips=asdict(log.weights.trainer.flips))
        else:
            log.rollback()
        if front:
            _announce(log, evaluator, dict(staged.values()))
            _record_fit(log, [each.model for each in finalizer.exported])
        state.finished &= bool(front)
    if front:
        finalizer.attempts.clear()
        install_front(store)
        write_report(store.folder)
    elif not log.stop.is_set():
        log.require_active()
        raise NetwrightError("No model could be delivered.")


def _earlier(log: TrialLog) -> list[FrontCandidate]:
    """The models of a finished front stay in the running, if they were timed on this machine."""
    front = log.store.value("last front", Front)
    return [
        FrontCandidate(log.numbered[evidence.trial], Point(entry.latency_ms, evidence.merit), entry)
        for entry in (front.models if front else ())
        if (evidence := Evidence.of(log.store, entry.name)) and (log.store.folder / entry.path / CARD).exists()
    ]


def _record(log: TrialLog, models: list[FrontCandidate], front: dict[FrontCandidate, Entry]) -> None:
    delivered = {each.candidate for each in front}
    for exported in {each.candidate: each for each in reversed(models) if each.candidate not in delivered}.values():
        reason = "an exported model is as fast and as accurate, or far more accurate"
        log.record(exported.candidate, "pruned", reason, final_score=exported.point.score)
    for exported, entry in front.items():
        log.record(exported.candidate, "delivered", f"on the front as {entry.name}", final_score=exported.point.score)


def _record_fit(log: TrialLog, models: list[ExportedModel | Entry]) -> None:
    """One model is also scored on training images, and it may not have reached the front."""
    for model in models:
        if isinstance(model, ExportedModel) and model.training_fitness is not None:
            log.store.set_facts(fit=[model.training_fitness, model.assessment.fitness])


def _announce(log: TrialLog, evaluator: Evaluator, models: dict[Entry, Evidence]) -> None:
    budget, task = log.budget, log.weights.task
    teacher = next((each.name for each in models if log.numbered[models[each].trial].role == TEACHER), None)
    name, reason = recommend({each.name: models[each] for each in models}, len(evaluator.validation), teacher)
    front = Front(
        task=task.dataset.task,
        metric=task.metric,
        recommended=name,
        reason=reason,
        finished=log.state.finished,
        models=tuple(models),
        budget_seconds=log.length,
        seconds=budget.breakdown(),
    )
    facts = {Evidence.fact(entry.name): evidence for entry, evidence in models.items()}
    log.store.set_facts(front=front, **facts, **{"last front": front} if front.finished else {})


def _stage(
    log: TrialLog, evaluator: Evaluator, exported: FrontCandidate, origins: Mapping[str, Pretrained]
) -> tuple[Entry, Evidence]:
    model, architecture = exported.model, exported.candidate.architecture
    if isinstance(model, Entry):
        evidence = Evidence.of(log.store, model.name)
        assert evidence
        return model, evidence
    name = f"{architecture.backbone.family}-{max(architecture.size)}-t{exported.candidate.number}"
    name += f"-{INT8}" * exported.candidate.quantised + "-early" * (not log.state.finished)
    name = unused(log.store.folder / MODELS / name).name
    home, card = log.store.folder / STAGED / name, _card(log, evaluator, architecture, model)
    card = card.replace(pretrained=_pretrained(log, architecture, origins))
    home.mkdir(parents=True)
    write_bytes(home / GRAPH, model.graph)
    write_bytes(home / WEIGHTS, model.weights)
    for file, data in model.assessment.files.items():
        write_bytes(home / file, data)
    card.write(home / CARD)
    Provenance.model_validate(log.store.fact("provenance")).write(home / PROVENANCE)
    entry = Entry(
        name=name,
        path=Path(MODELS, name),
        score=card.score,
        latency_ms=model.latency_ms,
        params=model.params,
        macs=model.macs,
        summary=exported.candidate.summary,
        precision=model.precision,
        predicted=card.latency.predicted,
    )
    return entry, _evidence(log, evaluator, exported.candidate.number, model)


def _pretrained(log: TrialLog, architecture: Architecture, origins: Mapping[str, Pretrained]) -> tuple[Pretrained, ...]:
    """All that a model may have learnt from: its own start, and a teacher that shared its weights or taught it."""
    sources = *architecture.sources, *(log.teacher.architecture.sources if log.teacher else ())
    inherited = map(Pretrained.model_validate, log.store.fact("inherited", []))
    return tuple(dict.fromkeys([*inherited, *(origins[each] for each in sources if each in origins)]))


def _card(log: TrialLog, evaluator: Evaluator, architecture: Architecture, model: ExportedModel) -> Card:
    dataset, thresholds = log.weights.task.dataset, model.assessment.thresholds
    named = dataset.spec.has_classes
    latency = log.state.machine.replace(ms=model.latency_ms, precision=model.precision)
    if architecture.tiling:
        latency = latency.replace(covers="one whole image, from its tiles' uint8 pixels to joined outputs")
    return Card(
        task=dataset.task,
        architecture=architecture,
        classes=dataset.classes if named else (),
        class_ids=dataset.class_ids if named else (),
        void=dataset.void,
        skeleton=dataset.skeleton,
        input_size=architecture.size,
        resize=Resize(
            rule="centre-crop" if architecture.transform else "stretch" if architecture.image_level else "letterbox",
            pixel_range=dataset.pixel_range,
        ),
        thresholds=thresholds if isinstance(thresholds, Thresholds) else None,
        matching=thresholds if isinstance(thresholds, Matching) else None,
        calibration=model.assessment.calibration,
        large_images=_large_images(architecture, log.weights.task.statistics),
        metric=log.weights.task.metric,
        score=log.weights.task.reported(model.assessment.fitness),
        validation_images=len(evaluator.validation),
        latency=latency,
        params=model.params,
        macs=model.macs,
    )


def _evidence(log: TrialLog, evaluator: Evaluator, trial: int, model: ExportedModel) -> Evidence:
    dataset, found, shown = log.weights.task.dataset, model.assessment, log.store.fact("pictures")
    low, high = sorted(map(log.weights.task.reported, np.quantile(found.resamples, [0.025, 0.975]).tolist()))
    return Evidence(
        trial=trial,
        merit=found.fitness,
        resamples=tuple(found.resamples.tolist()),
        interval=(low, high),
        classes=found.classes if shown or dataset.spec.has_classes else {},
        examples=examples(
            found.cases if shown else (), dataset, lambda each: Image.fromarray(evaluator.cache.get([each])[0])
        ),
        figures=dict(found.figures),
        training_merit=model.training_fitness,
    )


def _large_images(architecture: Architecture, statistics: Statistics) -> LargeImages | None:
    if architecture.tiling or architecture.image_level:
        return None
    side = max(fitted_size(frame(statistics.image_side, statistics.aspect), architecture.size))
    return LargeImages(
        least_side=2 * statistics.largest_side,
        tiling=Sizer(statistics, tiled=True).tiling(side, architecture.size),
        object_sides=(0.7 * statistics.small * side, 1.4 * statistics.large * side),
    )
