"""Results for people, on standard output. Users' text is never read as markup or as terminal codes."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from netwright.core.task_spec import TASKS
from netwright.runs.folder import DEMO_DATA

if TYPE_CHECKING:
    from netwright.runs.folder import Run

_NOTES_OF_A_KIND = 5
_INSPECTED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "images": ("images", str),
    "image_size": ("typical size", lambda size: "{}x{}".format(*size)),
    "background": ("background images", str),
    "near_duplicates": ("with a near-duplicate in train", lambda share: "-" if share is None else f"{share:.0%}"),
    "most_objects": ("most objects in an image", str),
    "object_sides": ("object side in pixels: 5%, 50%, 95%", lambda sides: ", ".join(f"{each:.0f}" for each in sides)),
    "ignored": ("ignored regions", str),
    "objects": ("objects", str),
    "identities": ("identities", str),
    "pairs": ("pairs", str),
}


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A title that begins with ">" aligns its column to the right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles:
        side: Any = "right" if title.startswith(">") else "left"
        result.add_column(title.lstrip(">"), justify=side, no_wrap=title != titles[-1], overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result


def _show(content: Table) -> None:
    Console(width=None if sys.stdout.isatty() else 200).print(content)


def show(result: dict[str, Any], as_json: bool, for_people: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        for_people(result)


def show_bench(found: dict[str, Any]) -> None:
    print(printable("{runtime}, {threads} thread(s), {hardware}, on {inputs}".format(**found)), end="\n\n")
    rows = [
        (each["name"], f"{each['score']:.3f}", f"{each['latency_ms']:.2f}", f"{each['recorded_ms']:.2f}")
        for each in found["models"]
    ]
    recorded = ">predicted ms" if found["models"][0]["predicted"] else ">recorded ms"
    _show(table(("model", ">val score", ">ms here", recorded), rows))


def show_weights(found: dict[str, Any]) -> None:
    rows = [
        (each["source"], each["name"], each["revision"][:10], each["licence"], "yes" if each["file"] else "no")
        for each in found["weights"]
    ]
    _show(table(("backbone", "repository", "revision", "licence", "here"), rows))
    notes = [each["note"] for each in found["weights"] if each["note"]]
    homes = {f"They are in {Path(each['file']).parents[3]}." for each in found["weights"] if each["file"]}
    print("", *map(printable, [*notes, *homes]), sep="\n")


def show_front(run: Run, data: Sequence[Path] | None) -> None:
    rows = []
    for model in run.models:
        figures = f"{model.score:.3f}", f"{model.latency_ms:.2f}", f"{model.params / 1e6:.2f} M"
        rows.append((("* " if model == run.recommended else "  ") + model.name, *figures, model.summary))
    metric, time = TASKS[run.task].metrics[run.metric], ">predicted ms" if run.recommended.predicted else ">ms"
    _show(table(("  model", f">val {metric}", time, ">params", "architecture"), rows))
    print(f"\n* recommended. {printable(run.reason)}")
    if not run.finished:
        print("The run was interrupted, and these are its best models so far.")
    print(f"Report: {printable(str(run.path / 'report.html'))}")
    own = run.path / DEMO_DATA
    images = own / "test" if not data and own.is_dir() else "IMAGES"
    use = ("predict", run.path, images, "--out", run.path / "predictions")
    given: Sequence[str | Path] = data or ()
    show_next(
        *[("resume", run.path)] * (not run.finished),
        ("eval", run.path, *(given or [own if own.is_dir() else "DATA"])),
        ("identify", run.path, "GALLERY", "IMAGES") if TASKS[run.task].open_set else use,
    )


def show_next(*commands: Sequence[str | Path]) -> None:
    print("\nNext:")
    for command in commands:
        words = (f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in command)
        print("  netwright", printable(shlex.join(words)))


def show_inspection(found: dict[str, Any]) -> None:
    splits = found["splits"]
    print(f"{found['task']}, {found['format']} format\n")
    rows = [
        (title, *(spell(split[key]) for split in splits.values()))
        for key, (title, spell) in _INSPECTED.items()
        if all(key in split for split in splits.values())
    ]
    counts = "class_objects" if TASKS[found["task"]].labels == "boxes" else "class_images"
    names = found["classes"] if TASKS[found["task"]].has_classes else []
    rows += [(f"  {name}", *(str(split[counts][name]) for split in splits.values())) for name in names]
    _show(table(("", *(f">{name}" for name in splits)), rows))
    if skeleton := found.get("keypoints"):
        names = skeleton["names"]
        pairs = [f"{names[i]} and {names[other]}" for i, other in enumerate(skeleton["mirrored"]) if i < other]
        print(f"\nKeypoints: {printable(', '.join(names))}\nA flip swaps: {printable('; '.join(pairs) or 'none')}")
    print(f"\n{len(found['notes'])} note(s)")
    shown = Counter[str]()
    for note in found["notes"]:
        shown[note["kind"]] += 1
        if shown[note["kind"]] <= _NOTES_OF_A_KIND:
            print(" ", printable(f"{note['file']}: {note['message']}"))
    for kind, count in shown.items():
        if count > _NOTES_OF_A_KIND:
            print(f"  and {count - _NOTES_OF_A_KIND} more of the kind {kind}; --json lists all")
    if found["problem"]:
        print(f"\nA search would refuse this data. {printable(found['problem'])}")
    else:
        print(f"\nNext:\n  {printable(found['next'])}")


def show_figures(figures: Any) -> None:
    """Classes get one table. Curves, and the confusion of many classes, are left to --json and --out."""
    by_class, long = figures.class_table(), ["pr_curves", *["confusion"] * (len(figures.get("confusion", ())) > 12)]
    show_fields({k: v for k, v in figures.items() if not k.startswith("class_") and k not in long})
    if by_class:
        print()
        _show_classes(by_class)


def _show_classes(columns: dict[str, dict[str, Any]]) -> None:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = ((name, *(_text(column.get(name)) for column in columns.values())) for name in names)
    _show(table(("class", *(f">{title.replace('_', ' ')}" for title in columns)), rows))


def show_tuning(found: Any, data: Sequence[Path]) -> None:
    _show_classes(found.class_table())
    print(f"\nWhat it costs, on {found['images']} validation images:")
    rows = ((key.replace("_", " "), _text(value), _text(found["after"][key])) for key, value in found["before"].items())
    _show(table(("", ">before", ">after"), rows))
    if found["unreached"]:
        print(printable(f"No threshold reaches the goal for: {', '.join(found['unreached'])}. They have the nearest."))
    show_next(("eval", Path(found["path"]), *data))


def show_review(rows: Sequence[dict[str, Any]], total: int) -> None:
    keys = [key for key in ("score", "kind", "label", "suggestion", "box", "image") if any(key in row for row in rows)]
    _show(table(keys, ([_text(row.get(key)) for key in keys] for row in rows)))
    print(f"\nThe first {len(rows)} of {total}; --json lists all.")


def _text(value: object) -> str:
    if isinstance(value, dict) and all(isinstance(each, int) for each in value.values()):
        return ", ".join(f"{count} {name}" for name, count in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if value is None:
        return "-"
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def show_fields(fields: dict[str, Any]) -> None:
    """Numbers and text by name; a mapping's entries are indented under it."""
    rows = []
    for name, value in fields.items():
        nested = value if isinstance(value, dict) else {}
        rows += [(name, "" if nested else _text(value)), *((f"  {key}", _text(each)) for key, each in nested.items())]
    content = table(("name", "value"), rows)
    content.show_header = False
    _show(content)
