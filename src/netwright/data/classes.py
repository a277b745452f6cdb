"""A data set's classes: one spelling for each, and notes on those that cannot be learned or scored."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netwright.data.dataset import Note, Sample
from netwright.data.known import respelt
from netwright.data.readers.records import Annotations

_NAMED = 20  # classes in one note


def unify_spellings(annotations: Annotations, known: Sequence[str], path: Path) -> None:
    """Names that differ only in letter case are one class, unless a split or `known` has both, as with letters."""
    twins: dict[str, list[str]] = defaultdict(list)
    for name in annotations.classes:
        twins[name.casefold()].append(name)
    spelling, exact = dict(zip(annotations.classes, respelt(annotations.classes, known), strict=True)), set(known)
    if doubles := [names for names in twins.values() if len(names) > 1]:
        splits = defaultdict(set)
        for record in annotations.records:
            for label in {record.label, *(box.label for box in record.boxes)}:
                splits[label].add(record.split)
        for names in doubles:
            used = [split for name in names for split in splits[name]]
            if len(used) > len(set(used)) or len(exact.intersection(names)) > 1:
                spelling |= {name: name for name in names}
                continue
            kept = spelling[max(names, key=lambda name: "train" in splits[name])]
            spelling |= dict.fromkeys(names, kept)
            annotations.notes.append(Note("class", str(path), f"spells {kept!r} in {len(names)} ways; read as one"))
    if all(name == other for name, other in spelling.items()):
        return
    for record in annotations.records:
        record.label = record.label and spelling[record.label]
        record.boxes = [box._replace(label=spelling[box.label]) for box in record.boxes]
    ids, annotations.classes = annotations.classes, {}
    for name, number in ids.items():
        annotations.classes.setdefault(spelling[name], number)


def class_notes(path: Path, classes: tuple[str, ...], splits: dict[str, list[Sample]]) -> list[Note]:
    if "train" not in splits:
        return []
    used = {name: set(np.concatenate([s.labels for s in samples]).tolist()) for name, samples in splits.items()}
    notes = []
    spellings: dict[str, str] = {}
    for label, name in enumerate(classes):
        if (twin := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
            notes.append(Note("class", str(path), f"has both {twin!r} and {name!r}, which are kept as two classes"))
        if label not in used["train"]:
            others = " and ".join(split for split in used if label in used[split])
            unused = "nowhere in its labels; it is left out of averages"
            message = f"only in {others}, so it cannot be learned" if others else unused
            notes.append(Note("class", str(path), f"has the class {name!r} {message}"))
    if unscored := [classes[label] for label in sorted(used["train"] - used.get("val", used["train"]))]:
        names = ", ".join(map(repr, unscored[:_NAMED])) + ", ..." * (len(unscored) > _NAMED)
        message = f"has no validation example of {len(unscored)} of its {len(classes)} classes"
        notes.append(Note("unscored-class", str(path), f"{message}, so validation scores leave them out: {names}"))
    return notes
