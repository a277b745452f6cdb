"""Scores another model's detections, from a COCO results file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netwright.core.errors import InputError
from netwright.data.dataset import Dataset, Sample
from netwright.data.readers.coco import annotation, identity
from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.records import Box
from netwright.data.shapes import Frame
from netwright.runtime.detections import Detections
from netwright.tasks.assessment import MANY
from netwright.tasks.detect.analysis import analyse, cases
from netwright.tasks.detect.metrics import Truth, detection_cap


def evaluate(file: Path, dataset: Dataset, split: str) -> dict[str, Any]:
    """A file states no threshold, so it gets the one that serves it best on these very images."""
    samples = dataset.split(split)
    predictions = _predictions(file, dataset, samples, split)
    scores = Truth(samples, dataset.classes, detection_cap(samples)).score(predictions)
    least = scores.best_threshold
    figures, images = analyse(scores, [each.above(least) for each in predictions], least)
    return figures | {"cases": cases(images, dataset.classes, MANY)}


def _predictions(file: Path, dataset: Dataset, samples: Sequence[Sample], split: str) -> list[Detections]:
    """An image goes by its id in a COCO file, or else by its file's stem. Rows for other splits are passed over."""
    entries, rows = read_json(file), defaultdict[int | str | None, list[Any]](list)
    if not isinstance(entries, list):
        raise InputError(f"{file} should be COCO results: a list of image_id, category_id, bbox and score.")
    labels = {identity(each): label for label, each in enumerate(dataset.class_ids)}
    labelling = dataset.spec.load("labelling")
    for number, entry in enumerate(entries):
        with naming(f"{file}, result {number}"):
            image, category, x1, y1, x2, y2, _, outline, points = annotation(entry)
            if category not in labels:
                known = ", ".join(f"{key} {dataset.classes[label]}" for key, label in list(labels.items())[:10])
                raise ValueError(f"the category {category!r} is not the data's, which are {known}")
            row = x1, y1, x2, y2, float(entry["score"]), labels[category]
            if not np.isfinite(row).all() or not 0 <= row[4] <= 1:
                raise ValueError("it should have a box of four numbers, and a score from 0 to 1")
            if points and dataset.skeleton:  # each has a score where a label has its flag
                values = [2 if i % 3 == 2 else each for i, each in enumerate(points.values)]
                points = points._replace(names=dataset.skeleton.names, values=values)
            box = Box(x1, y1, x2, y2, "", outline=outline, points=points)
            if labelling and not labelling.is_stated(box):
                raise ValueError(f"it should have {labelling.WHAT}, or else leave out --task")
            rows[image].append((row, box))
    everything = dataset.split("all")
    by_id = all(each.number is not None for each in samples) and rows.keys() <= {each.number for each in everything}

    def key(sample: Sample) -> int | str | None:
        return sample.number if by_id else identity(sample.path.stem)

    keys = list(map(key, samples))
    if len(set(keys)) < len(keys):
        raise InputError(f"Several images of {dataset.path} have one id or stem, so {file} cannot tell them apart.")
    if (strange := rows.keys() - set(map(key, everything))) or (rows and rows.keys().isdisjoint(keys)):
        example = next(iter(strange or rows))
        raise InputError(
            f"{file} has the image {example!r}, which the {split} split of {dataset.path} lacks. See --split."
        )
    with naming(file):
        return [_detections(rows[each], sample, dataset) for each, sample in zip(keys, samples, strict=True)]


def _detections(results: list[tuple[tuple[float, ...], Box]], sample: Sample, dataset: Dataset) -> Detections:
    results, labelling = sorted(results, key=lambda each: -each[0][4]), dataset.spec.load("labelling")
    table = np.array([row for row, _ in results], np.float32).reshape(-1, 6)
    shapes = labelling and labelling.shapes([box for _, box in results], Frame(sample.size), dataset.skeleton)[0]
    labels = table[:, 5].astype(np.int64)
    return Detections(table[:, :4], table[:, 4], labels, dataset.classes, dataset.class_ids, shapes=shapes)
