"""The figures that `inspect` gives for a split."""

from typing import Any

import numpy as np

from netwright.data.dataset import Dataset, Role
from netwright.data.similarity import repeated_share

_SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's bounds on the square root of a box's area, in pixels


def summary(dataset: Dataset, split: str) -> dict[str, Any]:
    samples, spec = dataset.splits[split], dataset.spec
    counted = np.concatenate([sample.roles for sample in samples]) == Role.OBJECT
    labels = np.concatenate([sample.labels for sample in samples])[counted]
    counts = dict(zip(dataset.classes, np.bincount(labels, minlength=len(dataset.classes)).tolist(), strict=True))
    surveyed = split == "train" and not dataset.geometry
    found: dict[str, Any] = {
        "images": len(samples),
        "image_size": list(sorted((sample.size for sample in samples), key=max)[len(samples) // 2]),
        "near_duplicates": repeated_share(samples, dataset.pixel_range) if surveyed else dataset.overlaps.get(split),
    }
    if spec.open_set:
        return found | {"identities": len(set(labels.tolist())), "pairs": len(dataset.pairs.get(split, ()))}
    if spec.labels == "image":
        return found | {"class_images": counts}
    if spec.labels == "masks":
        return found | {"background": sum(each.labels.tolist() == [0] for each in samples), "class_images": counts}
    boxes = np.concatenate([sample.boxes for sample in samples])[counted]
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1, dtype=np.float64))
    return found | {
        "background": sum(not len(sample.labels) for sample in samples),
        "objects": len(labels),
        "ignored": len(counted) - len(labels),
        "most_objects": max(sample.objects for sample in samples),
        "object_sizes": dict(zip(_SIZES, np.histogram(sides, [0, *_SIZES.values()])[0].tolist(), strict=True)),
        "object_sides": np.percentile(sides, (5, 50, 95)).round(1).tolist() if len(sides) else [],
        "class_objects": counts,
    }
