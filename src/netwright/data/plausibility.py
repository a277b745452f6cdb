"""Refuses a data set whose parts can each be read, but which makes no sense as a whole."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import Dataset, Role, Sample

_UNLEARNABLE = 0.1  # the share of the validation labels whose classes training may lack


def require_same_filing(path: Path, classes: Sequence[str], splits: Mapping[str | None, list[Sample]]) -> None:
    """A class that is held out under one name must not be trained on under another."""
    trained = set(_counts([*splits.get("train", ()), *splits.get(None, ())]))
    for split in ("val", "test"):
        held = set(_counts(splits.get(split, ())))
        own = {_plain(classes[label]): classes[label] for label in trained - held}
        parts = {part: name for key, name in own.items() for part in (key[:1], key[-1:])} | own
        keys = {classes[label]: _plain(classes[label]) for label in sorted(held - trained)}
        twins = {name: parts.get(key) or own.get(key[:1]) or own.get(key[-1:]) for name, key in keys.items()}
        found = [(name, twin) for name, twin in twins.items() if twin]
        if found and 2 * len(found) >= len(twins):  # among many identities, a few names are alike by chance
            raise InputError(
                f"{path} has the class {found[0][0]!r} in {split} and {found[0][1]!r} in training, and neither in the "
                "other. If they are one class, name and file them alike. --class-depth may help with nested folders."
            )


def require_trainable(dataset: Dataset, *, fresh: bool = True) -> None:
    """A run that is not `fresh` goes on with the data that it began with."""
    path, spec = dataset.path, dataset.spec
    trained, held = (_counts(dataset.splits.get(split, ())) for split in ("train", "val"))
    for counts, use in ((trained, "train on"), (held, "validate on")):
        if not counts:
            found = ", ".join(f"{len(samples)} in {name}" for name, samples in dataset.splits.items())
            raise InputError(f"{path} has no labelled image to {use}. Its distinct images are: {found}.")
    if spec.labels == "image" and len(trained) < 2:
        raise InputError(f"{path} has training images of one class only, and at least two are needed.")
    if spec.open_set and (len(held) < 2 or max(held.values()) < 2):
        raise InputError(f"{path} needs two validation identities, and two images of one of them.")
    if not fresh or not spec.has_classes:
        return
    for split, counts in (("training", trained), ("validation", held)):
        if spec.labels == "masks" and len(counts) < 2:
            void = (
                f" The value(s) {', '.join(map(str, dataset.void))} count as unlabelled; see --void and --class-names."
            )
            raise InputError(
                f"{path}: every labelled pixel of its {split} masks is {dataset.classes[min(counts)]!r}, so any score "
                f"would be meaningless.{void * bool(dataset.void)}"
            )
    unseen = {label: count for label, count in held.most_common() if label not in trained}
    if dataset.own_validation and sum(unseen.values()) > _UNLEARNABLE * held.total():
        names, spare = ([dataset.classes[label] for label in each][:5] for each in (unseen, trained.keys() - held))
        raise InputError(
            f"{path}: {sum(unseen.values()) / held.total():.0%} of its validation labels are of classes that training "
            f"lacks: {', '.join(names)}.{f' Only training has: {", ".join(spare)}.' * bool(spare)} The splits may name "
            "or number their classes differently, or be divided by class."
        )


def _counts(samples: Sequence[Sample]) -> Counter[int]:
    """Of each class's objects."""
    if not samples:
        return Counter()
    labels, roles = np.concatenate([s.labels for s in samples]), np.concatenate([s.roles for s in samples])
    return Counter(labels[roles == Role.OBJECT].tolist())


def _plain(name: str) -> tuple[str, ...]:
    """Its folders, without case, separators or a plural's s."""
    return tuple(re.sub(r"(?<!\d)[\s_.-]|(?<=[a-z]{3})s$", "", part) or part for part in name.casefold().split("/"))
