"""`predict --labels`: predictions as a data set, which labelling tools and `search` read."""

import csv
import functools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netwright.cli.inputs import Seen
from netwright.cli.tables import as_text
from netwright.core.errors import choose
from netwright.core.files import write_text
from netwright.core.images import Size
from netwright.core.skeleton import Skeleton
from netwright.data.probing import Probe, probe
from netwright.runtime.detections import Detections
from netwright.runtime.drawing import mask_image
from netwright.runtime.model import Model

FORMATS = {"boxes": ("coco", "yolo", "labelme"), "masks": ("masks",), "image": ("csv",)}
_NOTICE = "Model-labelled by Netwright. Check these labels before you rely on them."


def label_format(model: Model, format: str | None) -> str:
    formats = FORMATS[model.spec.labels]
    return choose(f"For {model.spec.noun}, --format", format or formats[0], formats)


class Labels:
    """The images are copied into one folder, under names that differ even without their suffixes."""

    def __init__(self, folder: Path, format: str, classes: Sequence[str], skeleton: Skeleton | None) -> None:
        self._folder, self._format, self._classes, self._skeleton = folder, format, classes, skeleton
        self._stems: set[str] = set()
        self._images: list[dict[str, Any]] = []
        self._annotations: list[dict[str, Any]] = []
        for name in ("images", *{"yolo": ["labels"], "masks": ["masks"]}.get(format, ())):
            (folder / name).mkdir()

    def add(self, seen: Seen) -> None:
        (image, (width, height)), found = self._copy(seen), seen.found
        entry = {"id": len(self._images) + 1, "file_name": f"images/{image.name}", "width": width, "height": height}
        self._images.append(entry)
        match self._format:
            case "coco":
                self._add_annotations(found)
            case "yolo":
                (self._folder / "labels" / f"{image.stem}.txt").write_text(_yolo_rows(found, (width, height)))
            case "labelme":
                image.with_suffix(".json").write_text(json.dumps(_labelme(found, image.name, (width, height))))
            case "masks":
                mask_image(found).save(self._folder / "masks" / f"{image.stem}.png", bits=8)
            case "csv":
                entry["label"] = found.label if found.known else ""

    def _add_annotations(self, found: Detections) -> None:
        shapes = found.shapes.coco(results=False) if found.shapes else [{}] * len(found)
        rows = zip(found.boxes.tolist(), found.indices.tolist(), found.scores, shapes, strict=True)
        for (x1, y1, x2, y2), i, score, more in rows:
            numbers = {"id": len(self._annotations) + 1, "image_id": len(self._images), "category_id": i + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            self._annotations.append(numbers | shape | more | {"score": round(float(score), 6)})

    def close(self) -> None:
        folder, classes, skeleton = self._folder, list(self._classes), self._skeleton
        write_text(folder / "README.md", f"{_NOTICE}\n")
        if self._format == "coco":
            points = {"keypoints": skeleton.names, "skeleton": []} if skeleton else {}
            categories = [{"id": i, "name": name, **points} for i, name in enumerate(classes, 1)]
            document = {"images": self._images, "annotations": self._annotations, "categories": categories}
            write_text(folder / "annotations.json", json.dumps({"info": {"description": _NOTICE}} | document))
        elif self._format == "yolo":
            spelt = functools.partial(json.dumps, ensure_ascii=False)
            lines = ["train: images", "val: images", f"names: {spelt(classes)}"]
            if skeleton:
                lines += f"kpt_shape: [{len(skeleton.names)}, 3]", f"flip_idx: {spelt(skeleton.mirrored)}", "kpt_names:"
                lines += (f"  {i}: {spelt(skeleton.names)}" for i in range(len(classes)))
            write_text(folder / "data.yaml", "\n".join([*lines, ""]))
        elif self._format == "masks":
            table = [{"id": i, "name": name} for i, name in enumerate(classes)]
            write_text(folder / "classes.json", json.dumps(table, indent=1))
        elif self._format == "csv":
            with (folder / "labels.csv").open("w", encoding="utf-8", errors="replace", newline="") as stream:
                rows = [(each["file_name"], as_text(each["label"])) for each in self._images]
                csv.writer(stream).writerows([("path", "label"), *rows])

    def _copy(self, seen: Seen) -> tuple[Path, tuple[int, int]]:
        source = Path(seen.path)
        stem = base = source.stem if seen.frame is None else f"{source.stem}_{seen.frame:06}"
        while stem.casefold() in self._stems:
            stem = f"{base}-{len(self._stems) + len(stem)}"
        self._stems.add(stem.casefold())
        image = self._folder / "images" / f"{stem}{'.jpg' if seen.image else source.suffix}"
        if seen.image:
            seen.image.save(image, quality=95)
            return image, seen.image.size
        shutil.copyfile(source, image)
        found = probe(image)
        if not isinstance(found, Probe):
            raise found
        return image, found.size


def _yolo_rows(found: Detections, size: Size) -> str:
    first, second = np.split(found.boxes / np.tile(size, 2), 2, 1)
    boxes = np.hstack([(first + second) / 2, second - first])
    rows = zip(found.indices, found.shapes.yolo(boxes) if found.shapes else boxes, strict=True)
    return "".join(f"{label} {' '.join(f'{each:.8f}' for each in values)}\n" for label, values in rows)


def _labelme(found: Detections, name: str, size: Size) -> dict[str, Any]:
    shapes: list[dict[str, Any]] = [
        {"label": label, "points": [box[:2], box[2:]], "shape_type": "rectangle", "group_id": None, "flags": {}}
        | {"description": f"model-labelled, score {score:.2f}"}
        for box, label, score in zip(found.boxes.tolist(), found.labels, found.scores, strict=True)
    ]
    if found.shapes:
        objects = found.shapes.labelme([each | {"group_id": i} for i, each in enumerate(shapes, 1)])
        shapes = [each for parts in objects for each in parts]
    image = {"imagePath": name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    return {"version": "5.0.0", "flags": {}, "shapes": shapes} | image
