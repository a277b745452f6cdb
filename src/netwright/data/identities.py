"""Splits for embedding, which is judged on identities that training has not seen."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from netwright.data.dataset import Note, Pair, Sample
from netwright.data.readers import pairs as pair_lists
from netwright.data.splitting import MOST_VALIDATION_IMAGES, VALIDATION_SHARE

Found = dict[str | None, list[Sample]]


def identities(samples: Iterable[Sample]) -> Counter[int]:
    return Counter(int(sample.labels[0]) for sample in samples)


def are_disjoint(found: Found) -> bool:
    """Whether a held-out split has several classes, and none of training's."""
    trained = identities(found.get("train", []) + found.get(None, []))
    held = [identities(found.get(name, [])) for name in ("val", "test")]
    return bool(trained) and any(len(each) > 1 and trained.keys().isdisjoint(each) for each in held)


def read_pairs(found: Found, files: Mapping[str, Path], notes: list[Note]) -> dict[str, list[Pair]]:
    """Whoever a list names leaves training for that list's split. Folders that say val or test are believed."""
    lists = {}
    for split, file in sorted(files.items()):  # test first
        pairs = pair_lists.read(file, [sample for samples in found.values() for sample in samples], notes)
        split = next((name for name in ("val", "test") if pairs[0].first in set(found.get(name, ()))), split)
        named = identities(sample for pair in pairs for sample in pair[:2])
        for name in (None, "train"):
            if moved := [sample for sample in found.get(name, []) if sample.labels[0] in named]:
                found[name] = [sample for sample in found[name] if sample.labels[0] not in named]
                found[split] = found.get(split, []) + moved
                notes.append(
                    Note("split", str(file), f"names the identities of {len(moved)} images, which go to {split}")
                )
        lists[split] = pairs
    return lists


def hold_out_identities(samples: list[Sample], classes: Sequence[str]) -> tuple[list[Sample], list[Sample]]:
    """A fifth of the identities that have several images, in an order that depends on their names alone."""
    counts = identities(samples)
    order = sorted(
        (label for label, count in counts.items() if count > 1),
        key=lambda label: hashlib.sha256(classes[label].encode(errors="replace")).digest(),
    )
    held, images = set[int](), 0
    for label in order[: min(max(2, round(VALIDATION_SHARE * len(order))), max(0, len(counts) - 2))]:
        if len(held) < 2 or images < MOST_VALIDATION_IMAGES:
            held.add(label)
            images += counts[label]
    copies = {sample.digest for sample in samples if sample.labels[0] in held}
    return [s for s in samples if s.digest not in copies], [s for s in samples if s.labels[0] in held]


def identity_notes(path: Path, classes: Sequence[str], splits: Mapping[str, list[Sample]]) -> list[Note]:
    trained, notes = identities(splits.get("train", ())), []
    for name in [name for name in ("val", "test") if name in splits]:
        counts = identities(splits[name])
        if alone := [label for label, count in counts.items() if count == 1]:
            message = f"has {len(alone)} identities with one {name} image, such as {classes[alone[0]]!r}"
            notes.append(Note("single-image", str(path), f"{message}; they are not used as queries"))
        if seen := counts.keys() & trained.keys():
            message = f"has {len(seen)} {name} identities in training too, so scores there are optimistic"
            notes.append(Note("seen-identity", str(path), message))
    return notes
