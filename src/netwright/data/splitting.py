"""Settles the splits: no image on both sides of one, and a validation split wherever there is a training split."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from netwright.core.depth import PixelRange
from netwright.data.dataset import SPLITS, Note, Sample
from netwright.data.readers.records import Record
from netwright.data.similarity import shared_with

VALIDATION_SHARE = 0.2
MOST_VALIDATION_IMAGES = 2000
_FEW_VALIDATION_IMAGES = 20
_SHARED = 0.15  # of a split, from which near-duplicates are pointed out
HoldOut = Callable[[list[Sample]], tuple[list[Sample], list[Sample]]]  # to training and validation


def resolve_names(records: Sequence[Record]) -> None:
    """ "dev" is validation, or training where nothing else is. "eval" is validation, or the test if there is one."""
    present = {record.split for record in records}
    trained = bool(present & {"train", None})
    meanings = {
        "dev": "val" if trained else None,
        "eval": None if present == {"eval"} else "test" if present & {"val", "dev"} else "val",
    }
    for record in records:
        record.split = meanings.get(record.split or "", record.split)


def set_aside_unassigned(found: dict[str | None, list[Sample]], notes: list[Note]) -> list[Sample]:
    """Beside a training split, a folder with another name may well be held out."""
    if not 0 < len(found.get(None, ())) <= len(found.get("train", ())):
        return []
    message = f"and {len(found[None]) - 1} more image(s) lie beside the training split, in no split; skipped"
    notes.append(Note("unlisted", str(found[None][0].path), message))
    return found.pop(None)


def overlaps(splits: Mapping[str, list[Sample]], pixel_range: PixelRange | None) -> dict[str, float]:
    """For the held-out splits that the user made: the share of each that has near-duplicates in training."""
    train = splits.get("train", ())
    return {name: shared_with(train, samples, pixel_range) for name, samples in splits.items() if name != "train"}


def overlap_notes(path: Path, shares: Mapping[str, float]) -> list[Note]:
    message = "has near-duplicates in training of about {1:.0%} of its {0} images, so scores there are optimistic"
    return [Note("near-duplicate", str(path), message.format(*item)) for item in shares.items() if item[1] >= _SHARED]


def settle(
    found: dict[str | None, list[Sample]], path: Path, hold_out: HoldOut, notes: list[Note], unvalidated: set[Sample]
) -> dict[str, list[Sample]]:
    """`unvalidated` are training images that give some up to validation even if it has others."""

    def note(kind: str, message: str) -> None:
        notes.append(Note(kind, str(path), message))

    train = found.get("train", []) + found.get(None, [])
    val, test = found.get("val", []), found.get("test", [])
    if val and {sample.digest for sample in train} == {sample.digest for sample in val}:
        note("split", "has the same images for training and validation")
        val = []
    train = _without_copies(train, val + test, "training", notes)
    if not {sample.digest for sample in val} <= {sample.digest for sample in test}:
        val = _without_copies(val, test, "validation", notes)
    elif val:
        note("split", "has its validation images in the test split too, so test scores are optimistic")
    if pool := [sample for sample in train if not val or sample in unvalidated]:
        kept, held = hold_out(pool)
        rest = [sample for sample in train if val and sample not in unvalidated]
        if held:
            lack = "a source without a validation split" if val else "no validation split of its own"
            note("split", f"has {lack}; {len(held)} training images were set aside")
        train, val = _without_copies(rest, held, "training", notes) + kept, val + held
    if 0 < len(val) < _FEW_VALIDATION_IMAGES:
        note("small-validation", f"has only {len(val)} validation images, so rankings are noisy")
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
            message = f"is identical to {twin.path}{conflict}; left out of {use}"
            notes.append(Note("duplicate-image", str(sample.path), message))
    return [sample for sample in samples if sample.digest not in twins]
