"""The public sets of docs/benchmarks.md, each copied into one plain layout with three splits for all entrants."""

import json
import shutil
from dataclasses import replace

from peer_detect import write_yolo
from PIL import Image

from netwright.data.holding_out import hold_out_images
from netwright.data.reading import read_dataset


def _hit_uav(source, folder):
    """Its files are COCO's, with two keys spelt otherwise. Its "DontCare" regions are left out."""
    for split in ("train", "val", "test"):
        found = json.loads((source / "annotations" / f"{split}.json").read_text())
        classes = {each["id"]: each for each in found["categories"] if each["name"] != "DontCare"}
        document = {
            "images": [each | {"file_name": each["filename"]} for each in found["images"]],
            "annotations": [each for each in found["annotation"] if each["category_id"] in classes],
            "categories": list(classes.values()),
        }
        shutil.copytree(source / split, folder / split)
        (folder / split / "annotations.json").write_text(json.dumps(document))


def _magnetic_tile(source, folder):
    """All kinds of defect are one class."""
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for image in source.glob("*/Imgs/*.jpg"):
        name = f"{image.parts[-3]}_{image.stem}"
        shutil.copy(image, folder / "images" / f"{name}.jpg")
        mask = Image.open(image.with_suffix(".png")).convert("L").point(lambda value: int(value > 127))
        mask.save(folder / "masks" / f"{name}.png")


def _cattle_breeds(source, folder):
    """Without its data.yaml, which describes boxes that it does not have."""
    for split in ("train", "val", "test"):
        shutil.copytree(source / split, folder / split)


def _write_masks(dataset, folder):
    for split, samples in dataset.splits.items():
        for kind in ("images", "masks"):
            (folder / split / kind).mkdir(parents=True)
        for i, sample in enumerate(samples):
            shutil.copy(sample.path, folder / split / "images" / f"{i}{sample.path.suffix}")
            Image.fromarray(sample.mask.read()).save(folder / split / "masks" / f"{i}.png")


def _write_classes(dataset, folder):
    for split, samples in dataset.splits.items():
        for i, sample in enumerate(samples):
            (home := folder / split / dataset.classes[sample.labels[0]]).mkdir(parents=True, exist_ok=True)
            shutil.copy(sample.path, home / f"{i}{sample.path.suffix}")


DETECTION = ("construction-safety", "cards", "wood-logs", "road-signs", "hit-uav")
SETS = (*DETECTION, "idd-lite", "magnetic-tile", "cattle-breeds", "monkeys")
_REWRITTEN = {"hit-uav": _hit_uav, "magnetic-tile": _magnetic_tile, "cattle-breeds": _cattle_breeds}
_WRITERS = {
    "detect": lambda dataset, folder: write_yolo(dataset, folder, dataset.splits),
    "segment": _write_masks,
    "classify": _write_classes,
}


def prepared(source, folder):
    """A set without a test split gives up a fifth of its training images for one."""
    if not folder.exists():
        shutil.rmtree(scratch := folder.with_name("unfinished"), ignore_errors=True)
        if rewrite := _REWRITTEN.get(source.name):
            rewrite(source, source := scratch / "rewritten")
        dataset = read_dataset(source, format="voc" if source.name == "cards" else None)
        if "test" not in dataset.splits:
            train, test = hold_out_images(dataset.split("train"), None, dataset.pixel_range, source, [])
            dataset = replace(dataset, splits=dataset.splits | {"train": train, "test": test})
        _WRITERS[dataset.task](dataset, scratch / "copy")
        (scratch / "copy").rename(folder)
        shutil.rmtree(scratch)
    return read_dataset(folder)
