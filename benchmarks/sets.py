"""The public sets of docs/benchmarks.md, each copied into one plain layout with three splits for all entrants."""

import shutil
from dataclasses import replace

from peer_detect import write_yolo
from PIL import Image

from netwright.data.holding_out import hold_out_images
from netwright.data.reading import read_dataset


def _write_masks(dataset, folder):
    for split, samples in dataset.splits.items():
        for kind in ("images", "masks"):
            (folder / split / kind).mkdir(parents=True)
        for i, sample in enumerate(samples):
            shutil.copy(sample.path, folder / split / "images" / f"{i}{sample.path.suffix}")
            Image.fromarray(sample.mask.read()).save(folder / split / "masks" / f"{i}.png")


def write_classes(dataset, folder):
    for split, samples in dataset.splits.items():
        for i, sample in enumerate(samples):
            (home := folder / split / dataset.classes[sample.labels[0]]).mkdir(parents=True, exist_ok=True)
            shutil.copy(sample.path, home / f"{i}{sample.path.suffix}")


DETECTION = ("construction-safety", "cards", "wood-logs", "road-signs", "hit-uav")
SETS = (*DETECTION, "idd-lite", "magnetic-tile", "cattle-breeds", "monkeys")
_WRITERS = {
    "boxes": lambda dataset, folder: write_yolo(dataset, folder, dataset.splits),
    "masks": _write_masks,
    "image": write_classes,
}


def prepared(source, folder, task=None):
    """A set without a test split gives up a fifth of its training images for one."""
    if not folder.exists():
        shutil.rmtree(scratch := folder.with_name("unfinished"), ignore_errors=True)
        dataset = read_dataset(source, task=task)
        if "test" not in dataset.splits:
            train, test = hold_out_images(dataset.split("train"), None, dataset.pixel_range, source, [])
            dataset = replace(dataset, splits=dataset.splits | {"train": train, "test": test})
        _WRITERS[dataset.spec.labels](dataset, scratch / "copy")
        (scratch / "copy").rename(folder)
        shutil.rmtree(scratch)
    return read_dataset(folder, task=task)
