"""What a run remembers of its data, to recognise it wherever it has moved. The test split takes no part."""

import hashlib
import os
from collections import Counter
from typing import Self

from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.data.dataset import Dataset, Sample

_NAMED = 3  # files, for each kind of change
_Row = tuple[str, str, str]  # a name, and hashes of the image and of its labels


class Fingerprint(Value):
    classes: tuple[str, ...]
    splits: dict[str, list[_Row]]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        root = f"{dataset.path if dataset.path.is_dir() else dataset.path.parent}{os.sep}"
        splits = {
            split: [(_name(each, root), each.digest[:12], _labels(each)) for each in dataset.splits.get(split, ())]
            for split in ("train", "val")
        }
        return cls(classes=dataset.classes, splits=splits)

    def require(self, dataset: Dataset) -> None:
        now = self.of(dataset)
        changes = [change for split in self.splits for change in _changes(split, self.splits[split], now.splits[split])]
        if now.classes != self.classes:
            odd = sorted(set(now.classes) ^ set(self.classes))
            changes = [f"its classes differ in {', '.join(odd[:_NAMED]) or 'their order'}"]
        if changes:
            raise InputError(
                f"{dataset.path} has changed since the run began: {'; '.join(changes)}. Restore it, give --data the "
                "original, or start a new run."
            )


def _name(sample: Sample, root: str) -> str:
    return str(sample.path).removeprefix(root).encode(errors="replace").decode()


def _labels(sample: Sample) -> str:
    parts = (sample.boxes.tobytes(), sample.labels.tobytes(), sample.roles.tobytes())
    return hashlib.sha256(b"".join(parts) + (sample.mask.content() if sample.mask else b"")).hexdigest()[:12]


def _changes(split: str, before: list[_Row], after: list[_Row]) -> list[str]:
    """Contents decide, so that a renamed file is no change."""
    old, new = Counter(row[1:] for row in before), Counter(row[1:] for row in after)
    gone = {row[0]: row[1] for row in before if old[row[1:]] > new[row[1:]]}
    come = {row[0]: row[1] for row in after if new[row[1:]] > old[row[1:]]}
    kinds = {
        "removed": [name for name in gone if name not in come],
        "added": [name for name in come if name not in gone],
        "edited": [name for name in come if gone.get(name, come[name]) != come[name]],
        "labelled anew": [name for name in come if gone.get(name) == come[name]],
    }
    return [
        f"{len(names)} {split} image(s) {kind} ({', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)})"
        for kind, names in kinds.items()
        if names
    ]
