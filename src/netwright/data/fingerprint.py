"""What a run remembers of its data, to recognise it wherever it has moved. The test split takes no part."""

import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Self

from netwright.core.errors import InputError
from netwright.core.files import Value
from netwright.data.dataset import Dataset, Sample

DIGEST = 12  # hexadecimal digits that are kept of an image's hash
_RULES = 3  # raise it whenever the same files come to be split or labelled differently
_RELABELLED = {"voc": 2, "masks": 2, "coco": 3, "yolo": 3}  # the last rules that changed a format's labels
_NAMED = 3  # files, for each kind of change
_Row = tuple[str, str, str]  # a name, and hashes of the image and of its labels


class Fingerprint(Value):
    classes: tuple[str, ...]
    splits: dict[str, list[_Row]]
    rules: int = 1  # the version of the readers' rules that made it

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        roots = [f"{home}{os.sep}" for home in dataset.homes]
        splits = {
            split: [(_name(each, roots), each.digest[:DIGEST], _labels(each)) for each in dataset.splits.get(split, ())]
            for split in ("train", "val")
        }
        return cls(classes=dataset.classes, splits=splits, rules=_RULES)

    def restored(self, dataset: Dataset) -> Dataset:
        """The data with the splits that the run began with. Data that has changed is refused."""
        outdated = self.rules < _RULES
        pool = dataset.splits.get("train", []) + dataset.splits.get("val", [])
        spare = dataset.splits.get("test", []) + dataset.unassigned if outdated else []
        by_digest: dict[str, list[Sample]] = defaultdict(list)
        for sample in pool + spare:
            by_digest[sample.digest[:DIGEST]].append(sample)
        if outdated or not dataset.own_validation:
            splits = {
                split: [by_digest[digest].pop(0) for _, digest, _ in rows if by_digest[digest]]
                for split, rows in self.splits.items()
            }
            taken = {sample for samples in splits.values() for sample in samples}
            if not outdated:  # they will count as added, where earlier rules may just not have read them
                splits["train"] += [sample for sample in pool if sample not in taken]
            test = [sample for sample in dataset.splits.get("test", ()) if sample not in taken]
            dataset = replace(dataset, splits=splits | ({"test": test} if test else {}))
        self._require(dataset, labels=self.rules >= _RELABELLED.get(dataset.format, 0))
        return dataset

    def _require(self, dataset: Dataset, *, labels: bool) -> None:
        now = self.of(dataset)
        old, new = (
            {split: [(*row[:2], row[2] * labels) for row in rows] for split, rows in each.splits.items()}
            for each in (self, now)
        )
        changes = [change for split in old for change in _changes(split, old[split], new[split])]
        if now.classes != self.classes:
            odd = sorted(set(now.classes) ^ set(self.classes))
            changes = [f"its classes differ in {', '.join(odd[:_NAMED]) or 'their order'}"]
        if changes:
            raise InputError(
                f"{dataset.path} has changed since the run began: {'; '.join(changes)}. Restore it, give --data the "
                "original, or start a new run."
            )


def _name(sample: Sample, roots: list[str]) -> str:
    path = str(sample.path)
    return min(map(path.removeprefix, roots), key=len, default=path).encode(errors="replace").decode()


def _labels(sample: Sample) -> str:
    parts = (sample.boxes.tobytes(), sample.labels.tobytes(), sample.roles.tobytes())
    more = sample.mask or sample.shapes
    return hashlib.sha256(b"".join(parts) + (more.content() if more else b"")).hexdigest()[:12]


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
