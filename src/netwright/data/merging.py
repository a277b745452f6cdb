"""Joins several sources into one data set. Classes are matched by name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError
from netwright.core.images import VOID
from netwright.data.cleaning import Cleaned
from netwright.data.dataset import SPLITS, Note, Sample
from netwright.data.known import respelt
from netwright.data.masks.files import MaskFile
from netwright.data.masks.outlines import Outlines
from netwright.data.readers.tree import split_named
from netwright.data.sources import Source


def merged(sources: Mapping[Path, Source]) -> tuple[Source, set[Sample]]:
    """And the training images of the sources that have no validation split, if one is to be made of them. A source
    without splits takes the one that it is named for, as val.zip does."""
    first, *others = sources.values()
    classes, cleaned = dict(first.classes), Cleaned()
    unvalidated, validates_alone = set[Sample](), False
    for path, source in sources.items():
        names = _joined_classes(classes, source)
        places = {name: label for label, name in enumerate(classes)}
        if source.spec.labels == "masks" and len(places) > VOID:
            raise InputError(f"With {path}, the masks have {len(places)} classes, and the limit is {VOID}.")
        labels, splits = np.array([places[name] for name in names]), defaultdict[str, list[Sample]](list)
        named = split_named(path.name) if others and source.cleaned.splits.keys() == {None} else None
        for split, samples in source.cleaned.splits.items():
            same = (labels == np.arange(len(labels))).all()
            split = named if named in SPLITS else split
            splits[split or "train"] += samples if same else [_relabelled(each, labels) for each in samples]
        for split, samples in splits.items():
            cleaned.splits[split] += samples
        unvalidated.update(() if splits["val"] else splits["train"])
        validates_alone |= bool(splits["val"] and not splits["train"])
        cleaned.notes += source.cleaned.notes
        cleaned.extremes += source.cleaned.extremes
        cleaned.spare += source.cleaned.spare
        if source.spec.has_classes and (lacking := [name for name in first.classes if name not in names]):
            message = f"has no class {lacking[0]!r}, as the first data has; any that its images show are unlabelled"
            cleaned.notes += [Note("merged", str(path), message)] * (source.spec.labels != "image")
    whole = replace(
        first,
        format=", ".join(dict.fromkeys(each.format for each in sources.values())),
        classes=classes,
        cleaned=cleaned,
        lists={split: file for each in (*others[::-1], first) for split, file in each.lists.items()},
    )
    return whole, set() if validates_alone else unvalidated


def _relabelled(sample: Sample, labels: NDArray[np.int64]) -> Sample:
    """With `labels[i]` in place of class i."""
    table, mask = dict(enumerate(labels.tolist())) if sample.mask else {}, sample.mask
    if isinstance(mask, MaskFile):
        mask = replace(mask, labels={value: table.get(label, VOID) for value, label in mask.labels.items()})
    elif isinstance(mask, Outlines):
        shapes = [(runs, table.get(label, VOID)) for runs, label in mask.shapes]
        mask = replace(mask, shapes=shapes, background=table[mask.background])
    return replace(sample, labels=labels[sample.labels], mask=mask)


def _joined_classes(classes: dict[str, int | str], source: Source) -> list[str]:
    """Adds its classes, and returns their names. One whose id is taken gets the next free number."""
    names = respelt(source.classes, tuple(classes))
    names = names if len(set(names)) == len(names) else list(source.classes)
    taken = set(classes.values())
    free = 1 + max((each for each in (*taken, *source.classes.values()) if isinstance(each, int)), default=-1)
    for name, number in zip(names, source.classes.values(), strict=True):
        if name not in classes:
            classes[name], free = (free, free + 1) if number in taken else (number, free)
    return names
