"""Turns the finalists into a front of model folders."""

from pathlib import Path

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.images import fitted_size
from netwright.core.pareto import Point, ranks
from netwright.core.whole import WHOLE_TASKS
from netwright.data.dataset import Dataset
from netwright.data.statistics import Statistics
from netwright.deploy.timing import describe_latency
from netwright.engine.clock import Clock
from netwright.engine.gaps import SPAN, fill_gap
from netwright.engine.lab import CandidateError, Finished, Lab
from netwright.engine.ledger import Candidate, Ledger
from netwright.engine.limit import Limit
from netwright.runs.folder import FRONT, MODELS, Entry, Front
from netwright.runtime.card import CARD, GRAPH, WEIGHTS, Card, LargeImages, Matching, Resize, Thresholds
from netwright.spaces.base import Space
from netwright.spaces.sizing import Sizer, frame

_AS_GOOD = 0.99  # the recommended model is the fastest with this share of the best score
_AS_WRONG = 1.1  # and, of classifiers and embedders, with at most this many times its errors
_LEAST_FRONT = 5
_USELESS = 0.25  # a model with less than this share of the best score is not delivered


def finish_all(
    lab: Lab, ledger: Ledger, space: Space, limit: Limit, clock: Clock, seconds_each: float
) -> dict[Candidate, Finished]:
    """Export, score and time the finalists, best first, and return the front among them, fastest first."""
    ledger.stage = "export"
    lab.stopwatch.recalibrate()
    queue = sorted(ledger.live, key=lambda each: -each.point.score)
    finished: dict[Candidate, Finished] = {}
    seen = {each.architecture for each in queue}

    def add(architecture: Architecture | None, parent: Architecture | None, why: str) -> None:
        if architecture and architecture not in seen and (ledger.has_room or not finished):
            seen.add(architecture)
            lab.attach(architecture, parent)
            queue.insert(0, ledger.open(architecture, parent))
            ledger.record(queue[0], "started", why)

    while queue:
        candidate = queue.pop(0)
        if finished and clock.remaining + 0.02 * clock.budget < seconds_each:
            ledger.record(candidate, "pruned", "the budget ended before its export")
            continue
        start = clock.elapsed
        try:
            model = lab.finish(candidate.architecture, limit.ms)
        except CandidateError as error:
            ledger.record(candidate, "failed", str(error))
            continue
        seconds_each, candidate.latency_ms = clock.elapsed - start, model.latency_ms
        if model.latency_ms <= limit.ms:
            finished[candidate] = model
            ledger.say()
        else:
            smaller = space.shrink(candidate.architecture, limit.target / model.latency_ms)
            add(smaller, candidate.architecture, "shrunk to the latency limit")
            reason = f"its file is over the latency limit of {limit.ms:g} ms"
            ledger.record(candidate, "pruned", reason, final_score=model.score)
        # Training's scale jitter prepares a model for a somewhat smaller input, so spare time can fill a thin front.
        if not queue and (latencies := {each.architecture: each.latency_ms for each in _front(finished)}):
            thin = len(latencies) < _LEAST_FRONT or max(latencies.values()) < SPAN * min(latencies.values())
            if thin and clock.remaining > seconds_each + 1 and (gap := fill_gap(latencies, space, seen)):
                add(gap.architecture, gap.parent, "added to widen the front")
    if not finished:
        ledger.require_live()
        raise NetwrightError("No model could be delivered.")
    front = _front(finished)
    for candidate, model in finished.items():
        if candidate not in front:
            ledger.record(
                candidate,
                "pruned",
                "an exported model is as fast and as accurate, or far more accurate",
                final_score=model.score,
            )
    return {candidate: finished[candidate] for candidate in front}


def _front(finished: dict[Candidate, Finished]) -> list[Candidate]:
    points = {candidate: Point(model.latency_ms, model.score) for candidate, model in finished.items()}
    floor = _USELESS * max((point.score for point in points.values()), default=0)
    ranked = zip(points, ranks(list(points.values())), strict=True)
    front = [candidate for candidate, rank in ranked if rank == 0 and points[candidate].score >= floor]
    return sorted(front, key=points.__getitem__)


def _large_images(architecture: Architecture, statistics: Statistics) -> LargeImages | None:
    if architecture.tiling or architecture.whole:
        return None
    side = max(fitted_size(frame(statistics.image_side, statistics.aspect), architecture.size))
    return LargeImages(
        least_side=2 * statistics.largest_side,
        tiling=Sizer(statistics, tiled=True).tiling(side, architecture.size),
        object_sides=(0.7 * statistics.small * side, 1.4 * statistics.large * side),
    )


def write_front(
    folder: Path,
    front: dict[Candidate, Finished],
    dataset: Dataset,
    statistics: Statistics,
    metric: str,
    lab: Lab,
    ledger: Ledger,
    clock: Clock,
) -> None:
    """front.json comes last, so a run that has one is whole."""
    entries: list[Entry] = []
    named = dataset.task != "embed"  # an embedder has no use for the names of those whom it was trained on
    for candidate, model in front.items():
        architecture = candidate.architecture
        name = f"{architecture.backbone.family}-{max(architecture.size)}-t{candidate.number}"
        home = folder / MODELS / name
        home.mkdir(parents=True)
        (home / GRAPH).write_bytes(model.graph)
        (home / WEIGHTS).write_bytes(model.weights)
        Card(
            task=dataset.task,
            architecture=architecture,
            classes=dataset.classes if named else (),
            class_ids=dataset.class_ids if named else (),
            void=dataset.void,
            input_size=architecture.size,
            resize=Resize(
                rule="centre-crop" if architecture.transform else "stretch" if architecture.whole else "letterbox",
                pixel_range=dataset.pixel_range,
            ),
            thresholds=model.thresholds if isinstance(model.thresholds, Thresholds) else None,
            matching=model.thresholds if isinstance(model.thresholds, Matching) else None,
            large_images=_large_images(architecture, statistics),
            metric=metric,
            score=lab.reported(model.score),
            validation_images=len(lab.validation),
            latency=describe_latency(model.latency_ms, lab.timing_threads, tiled=bool(architecture.tiling)),
            params=model.params,
            macs=model.macs,
        ).write(home / CARD)
        figures = {
            "score": lab.reported(model.score),
            "latency_ms": model.latency_ms,
            "params": model.params,
            "macs": model.macs,
        }
        entries.append(
            Entry.model_validate({"name": name, "path": f"{MODELS}/{name}", "summary": architecture.summary} | figures)
        )
        ledger.record(candidate, "delivered", f"on the front as {name}", final_score=model.score)
    merits = [model.score for model in front.values()]
    enough = max(_AS_GOOD * merits[-1], 1 - _AS_WRONG * (1 - merits[-1]) if dataset.task in WHOLE_TASKS else 0)
    recommended = next(entry for entry, merit in zip(entries, merits, strict=True) if merit >= enough)
    Front(
        task=dataset.task,
        metric=metric,
        recommended=recommended.name,
        models=tuple(entries),
        budget_seconds=clock.budget,
        seconds=clock.breakdown(),
    ).write(folder / FRONT)
