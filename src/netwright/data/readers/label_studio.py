"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from netwright.core.folders import is_image
from netwright.data.dataset import Note
from netwright.data.readers import shapes
from netwright.data.readers.documents import naming, read_json
from netwright.data.readers.listings import drawn, only_label, read_listings
from netwright.data.readers.records import Annotations, Box, Point, Record, named
from netwright.data.readers.tree import Tree, fold

EXPECTED = "Label Studio's JSON"
_LABELS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "keypointlabels", "labels")


def find(tree: Tree) -> list[Path]:
    return tree.with_keys({"from_name", "result"}, {"annotator", "annotation_id"})


def read(tree: Tree, files: list[Path]) -> Annotations:
    return read_listings(tree, files, lambda file: _read(tree, file))


def _read(tree: Tree, file: Path) -> Annotations:
    document, records, unused, redone = read_json(file), dict[str, Record](), Counter[str](), 0
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        with naming(f"{file}, task {number}"):
            versions = _versions(task)
            if not versions:
                continue
            name = _image(tree, task.get("data", task))
            redone += len(versions) > 1 or name in records
            record = records[name] = Record(Path(name), file, None, fractions=True)
            record.label = only_label([named(each) for region in versions[-1] for each in region.get("choices", ())])
            for region in (each for each in versions[-1] if "choices" not in each or "original_width" in each):
                if box := _shape(region):
                    record.boxes.append(box._replace(group=region.get("id")))
                else:
                    for name in region.get("keypointlabels", ())[:1]:
                        x, y = (float(region[axis]) / 100 for axis in "xy")
                        record.points.append(Point(named(name), x, y, group=region.get("parentID")))
                    unused[str(region.get("type", "point"))] += 1
    result = drawn(list(records.values()), unused, file)
    if redone:
        message = f"has several annotations of {redone} image(s); the ground truth, or else the last, is used"
        result.notes.append(Note("merged", str(file), message))
    return result


def _versions(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """The regions of each annotation, the best last. The results of one region are joined. Predictions are not read."""
    if "data" not in task:  # JSON-MIN has a field for each control
        regions = [each for value in task.values() if isinstance(value, list) for each in value]
        choices = [{"choices": [task[key]]} for key in ("choice", "label") if isinstance(task.get(key), str)]
        return [regions + choices] if task.get("annotator") is not None else []
    versions = []
    annotations = task.get("annotations", task.get("completions", ()))
    for annotation in sorted(annotations, key=lambda each: bool(each.get("ground_truth"))):
        if not annotation.get("was_cancelled"):
            joined: dict[object, dict[str, Any]] = {}
            for i, result in enumerate(annotation["result"]):
                joined.setdefault(result.get("id", i), {}).update(result | result.get("value", {}))
            versions.append(list(joined.values()))
    return versions


def _image(tree: Tree, data: dict[str, Any]) -> str:
    """An upload's name has gained eight hexadecimal digits, and a local file's is in a query."""
    texts = (unquote(each).rpartition("?d=")[2].partition("?")[0] for each in data.values() if isinstance(each, str))
    name = next((Path(each) for each in texts if is_image(Path(each))), None)
    if name is None:
        raise ValueError("it names no image file")
    return str(name) if fold(name.stem) in tree.stems else re.sub("^[0-9a-f]{8}-", "", name.name)


def _shape(region: dict[str, Any]) -> Box | None:
    """Shapes are turned in pixels, and then become fractions again."""
    if "rle" in region:
        raise ValueError("brush strokes are not read from JSON. Export them as PNG masks or as COCO")
    if not ("points" in region or "radiusX" in region or "height" in region):
        return None
    label = named(next((region[key][0] for key in _LABELS if region.get(key)), "object"))
    width, height = (float(region.get(f"original_{side}") or 100) for side in ("width", "height"))
    unit, turn = np.array([width, height]) / 100, region.get("rotation")
    if "points" in region:
        return shapes.polygon(np.array(region["points"], float) / 100, label)
    x, y = (unit * [float(region["x"]), float(region["y"])]).tolist()
    if "radiusX" in region:
        box = shapes.ellipse((x, y, *unit * [float(region["radiusX"]), float(region["radiusY"])]), label, turn)
    else:
        across, down = unit * [float(region["width"]), float(region["height"])]
        box = shapes.rectangle((x, y, x + across, y + down), label, turn, pivot=(x, y))
    if box.outline:
        return shapes.polygon(np.reshape(box.outline, (-1, 2)) / (width, height), label)
    return Box(box.x1 / width, box.y1 / height, box.x2 / width, box.y2 / height, label)
