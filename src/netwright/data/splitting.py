"""Settles the splits: no image on both sides of one, and a validation split wherever there is a training split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import SPLITS, Note, Sample

VALIDATION_SHARE = 0.2
MOST_VALIDATION_IMAGES = 2000
_FEW_VALIDATION_IMAGES = 20
HoldOut = Callable[[list[Sample]], tuple[list[Sample], list[Sample]]]  # to training and validation


def settle(
    found: dict[str | None, list[Sample]], path: Path, hold_out: HoldOut, notes: list[Note]
) -> dict[str, list[Sample]]:
    train = found.get("train", []) + found.get(None, [])
    val, test = found.get("val", []), found.get("test", [])
    if val and {sample.digest for sample in train} == {sample.digest for sample in val}:
        notes.append(Note("split", str(path), "has the same images for training and validation"))
        val = []
    train = _without_copies(train, val + test, "training", notes)
    if {sample.digest for sample in val} <= {sample.digest for sample in test}:
        if val:
            notes.append(
                Note(
                    "split", str(path), "has its validation images in the test split too, so test scores are optimistic"
                )
            )
    else:
        val = _without_copies(val, test, "validation", notes)
    if train and not val:
        train, val = hold_out(train)
        if val:
            notes.append(
                Note(
                    "split", str(path), f"has no validation split of its own; {len(val)} training images were set aside"
                )
            )
    if 0 < len(val) < _FEW_VALIDATION_IMAGES:
        notes.append(
            Note("small-validation", str(path), f"has only {len(val)} validation images, so rankings are noisy")
        )
    return {name: samples for name, samples in zip(SPLITS, (train, val, test), strict=True) if samples}


def _without_copies(samples: list[Sample], held_out: list[Sample], use: str, notes: list[Note]) -> list[Sample]:
    twins = {sample.digest: sample for sample in held_out}
    for sample in samples:
        if twin := twins.get(sample.digest):
            agree = np.array_equal(sample.labels, twin.labels) and np.allclose(sample.boxes, twin.boxes, atol=0.5)
            agree = agree and not (
                sample.mask and twin.mask and not np.array_equal(sample.mask.read(), twin.mask.read())
            )
            conflict = "" if agree else ", with conflicting labels"
            notes.append(
                Note("duplicate-image", str(sample.path), f"is identical to {twin.path}{conflict}; left out of {use}")
            )
    return [sample for sample in samples if sample.digest not in twins]


def hold_out_images(samples: list[Sample], group_by: str | None) -> tuple[list[Sample], list[Sample]]:
    """Whole groups go to validation, in an order that depends on the images' names alone."""
    groups = _groups(samples, group_by)
    groups.sort(
        key=lambda group: hashlib.sha256(min(sample.path.stem for sample in group).encode(errors="replace")).digest()
    )
    wanted = min(max(1, round(VALIDATION_SHARE * len(samples))), MOST_VALIDATION_IMAGES)
    left = np.bincount(np.concatenate([np.unique(sample.labels) for sample in samples]))  # images of each class
    held: list[Sample] = []
    for picky in (True, False):
        for group in groups:
            if len(held) >= wanted:
                break
            taken = np.bincount(np.concatenate([np.unique(sample.labels) for sample in group]), minlength=len(left))
            # Training keeps an example of every class and most images, and validation gets some object, if they can.
            suits = (left > taken)[taken > 0].all() and len(group) <= len(samples) / 2 and (held or taken.any())
            if len(held) + len(group) < len(samples) and (suits or not picky):
                held += group
                left -= taken
        if held:
            break
    chosen = set(held)
    return [sample for sample in samples if sample not in chosen], [sample for sample in samples if sample in chosen]


def _groups(samples: list[Sample], group_by: str | None) -> list[list[Sample]]:
    """Images are linked by identical bytes, a declared group, `group_by`, or being Roboflow's copies of one photo."""
    try:
        pattern = re.compile(group_by or r"^(.*)\.rf\.")
    except re.error as error:
        raise InputError(f"--group-by {group_by!r} is not a regular expression: {error}.") from None
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    for sample in samples:
        match = pattern.search(sample.path.name) or pattern.search(sample.path.as_posix())
        if group_by and not match:
            raise InputError(f"--group-by {group_by!r} does not match {sample.path}.")
        for key in (sample.group, match and f"name {match.groups() or match[0]}"):
            if key:
                parent[root(sample.digest)] = root(key)
    groups = defaultdict(list)
    for sample in samples:
        groups[root(sample.digest)].append(sample)
    return list(groups.values())
