"""report.html: one page that needs no network. It is a view of the store, so it can be written at any time."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from netwright.core.files import write_text
from netwright.core.task_spec import TASKS
from netwright.report.chart import Axis
from netwright.report.diagrams import diagrams
from netwright.runs.evidence import Evidence
from netwright.runs.folder import FRONT, MODELS, REPORT, Entry, open_run
from netwright.runs.notes import shareable
from netwright.runs.places import without_folders
from netwright.runs.store import Store
from netwright.runtime.card import CARD, Card

_MOST_NOTES, _MOST_CLASSES = 200, 200


def write_report(folder: Path, pictures: bool | None = None) -> None:
    """It is passed on, so it names no path outside the run. By default it has pictures if the run was to keep them."""
    store, run = Store(folder), open_run(folder) if (folder / FRONT).exists() else None
    trials, position, limit = store.trials(), store.fact("position", {}), store.fact("max_latency_ms")
    models = [_model(entry, store) for entry in (run.models if run else ())]
    others = [
        (trial, trial.latest("latency_ms"), trial.latest("final_score") or trial.latest("proxy_score"))
        for trial in trials
        if trial.state != "delivered" or not run
    ]
    latencies = [each["entry"].latency_ms for each in models] + [ms for _, ms, _ in others if ms]
    scores = [end for each in models for end in each["interval"] or ()] + [each["entry"].score for each in models]
    spec = TASKS[run.task if run else store.fact("task", next(iter(TASKS)))]
    notes, kept = shareable(store.fact("notes", []), spec.open_set), store.fact("pictures", not spec.open_set)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("netwright.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["without_folders"] = without_folders
    page = environment.get_template("page.html").render(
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
        notice=store.fact("notice"),
        images=store.fact("images", {}),
        pictures=kept if pictures is None else pictures,
        notes=[note["message"] for note in notes if note["message"]],
        note_counts=Counter(note["kind"] for note in notes),
        most_notes=_MOST_NOTES,
        most_classes=_MOST_CLASSES,
    )
    write_text(folder / REPORT, page.encode(errors="replace").decode())


def _model(entry: Entry, store: Store) -> dict[str, Any]:
    card, evidence = Card.read(entry.path / CARD), Evidence.of(store, entry.name)
    path = f"{MODELS}/{entry.name}"
    runtime = "openvino" if "OpenVINO" in card.latency.runtime else "cuda" if "CUDA" in card.latency.runtime else ""
    option, argument = (f" --runtime {runtime}", f", runtime={runtime!r}") if runtime else ("", "")
    return {
        "entry": entry,
        "card": card,
        "evidence": evidence,
        "interval": evidence and evidence.interval,
        "classes": sorted(evidence.classes.items(), key=lambda item: item[1]) if evidence else [],
        "unscored": [name for name in card.classes if evidence and name not in evidence.classes],
        "diagrams": diagrams(card.architecture),
        "lines": (
            f"netwright predict {shlex.quote(path)} IMAGES{option}",
            f"import netwright\n\nmodel = netwright.load({path!r}{argument})\nfound = model.predict('image.jpg')",
        ),
    }
