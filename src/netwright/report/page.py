"""Pages that need no network: an evaluation, and report.html, which is a view of the store at any time."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from netwright.core.files import write_text
from netwright.core.task_spec import TASKS, TaskSpec
from netwright.report.chart import Axis
from netwright.report.diagrams import diagrams
from netwright.report.findings import curves, findings, outlook
from netwright.runs.evidence import Evidence, Example
from netwright.runs.folder import FRONT, MODELS, REPORT, Entry, open_run
from netwright.runs.notes import shareable
from netwright.runs.places import without_folders
from netwright.runs.store import INT8, Store, Trial
from netwright.runtime.card import CARD, Card
from netwright.runtime.session import RUNTIMES

_MOST_NOTES, _MOST_CLASSES = 200, 200


def write_report(folder: Path, pictures: bool | None = None) -> None:
    """It is passed on, so it names no path outside the run. By default it has pictures if the run was to keep them."""
    store, run = Store(folder), open_run(folder) if (folder / FRONT).exists() else None
    trials, position, limit = store.trials(), store.fact("position", {}), store.fact("max_latency_ms")
    spec = TASKS[run.task if run else store.fact("task", next(iter(TASKS)))]
    notes, kept = shareable(store.fact("notes", []), spec.open_set), store.fact("pictures", not spec.open_set)
    pictures, numbered = kept if pictures is None else pictures, {trial.id: trial for trial in trials}
    models = [_model(entry, store, numbered, pictures) for entry in (run.models if run else ())]
    others = [
        (trial, trial.latest("latency_ms"), trial.latest("final_score") or trial.latest("proxy_score"))
        for trial in trials
        if trial.state != "delivered" or not run
    ]
    latencies = [each["entry"].latency_ms for each in models] + [ms for _, ms, _ in others if ms]
    scores = [end for each in models for end in each["interval"] or ()] + [each["entry"].score for each in models]
    fits = (each["evidence"] for each in models if each["evidence"] and each["evidence"].training_merit is not None)
    fit = next(((each.training_merit, each.merit) for each in fits), store.fact("fit"))
    _write(
        folder / REPORT,
        "page.html",
        run=run,
        going=not position.get("finished", run is not None),
        title=store.fact("data", folder.resolve().name),
        metric=spec.metrics[run.metric if run else store.fact("metric", next(iter(spec.metrics)))],
        spec=spec,
        settings={name: store.fact(name) for name in ("recipe", "policy") if store.fact(name)},
        models=models,
        trials=trials,
        others=others,
        limit=limit,
        x=Axis.across([*latencies, *[limit] * bool(limit)] or [1]),
        y=Axis.up(scores + [score for *_, score in others if score is not None] or [0, 1]),
        seconds=run.seconds if run and run.finished else position.get("seconds", {}),
        moved=position.get("slowdown", 1) != 1,
        trained_on=store.fact("trained_on"),
        notice=store.fact("notice"),
        images=store.fact("images", {}),
        pictures=pictures,
        outlook=outlook(*fit) if fit else "",
        notes=[note["message"] for note in notes if note["message"]],
        note_counts=Counter(note["kind"] for note in notes),
        most_notes=_MOST_NOTES,
        most_classes=_MOST_CLASSES,
    )


def write_evaluation(
    path: Path, title: str, spec: TaskSpec, figures: Mapping[str, Any], examples: Sequence[Example]
) -> None:
    key, metric = next(iter(spec.metrics.items()))
    found = findings(figures, figures.get(f"class_{spec.class_metric.lower()}", {}), spec)
    fields = {"title": title, "spec": spec, "figures": figures, "examples": examples, "found": found}
    _write(path, "evaluation.html", metric=metric, score=figures[key], **fields)


def _write(path: Path, template: str, **fields: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("netwright.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"without_folders": without_folders, "quoted": shlex.quote}
    write_text(path, environment.get_template(template).render(photos={}, **fields).encode(errors="replace").decode())


def _model(entry: Entry, store: Store, trials: Mapping[int, Trial], pictures: bool) -> dict[str, Any]:
    card, evidence = Card.read(entry.path / CARD), Evidence.of(store, entry.name)
    path = f"{MODELS}/{entry.name}"
    runtime = next((each for each in RUNTIMES if each in card.latency.runtime.lower()), "")
    option, argument = (f" --runtime {runtime}", f", runtime={runtime!r}") if runtime else ("", "")
    scores = evidence.classes if evidence and (pictures or card.classes) else {}
    trained = trials.get(evidence.trial) if evidence else None
    trained = trials.get(trained.parent or 0) if trained and trained.stage == INT8 else trained
    return {
        "entry": entry,
        "card": card,
        "evidence": evidence,
        "interval": evidence and evidence.interval,
        "findings": findings(evidence.figures if evidence else {}, scores, card.architecture.spec),
        "curves": curves(trained, entry.score) if trained else {},
        "unscored": [name for name in card.classes if evidence and name not in evidence.classes],
        "diagrams": diagrams(card.architecture),
        "path": path,
        "literal": repr(path),
        "option": option,
        "argument": argument,
    }
