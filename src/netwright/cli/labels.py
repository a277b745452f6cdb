"""`predict --labels`: predictions as a data set, which labelling tools and `search` read."""

import csv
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

    def __init__(self, folder: Path, format: str, classes: Sequence[str]) -> None:
        self._folder, self._format, self._classes = folder, format, classes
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
        for (x1, y1, x2, y2), i, score in zip(found.boxes.tolist(), found.indices.tolist(), found.scores, strict=True):
            numbers = {"id": len(self._annotations) + 1, "image_id": len(self._images), "category_id": i + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            self._annotations.append(numbers | shape | {"score": round(float(score), 6)})

    def close(self) -> None:
        folder, classes = self._folder, list(self._classes)
        write_text(folder / "README.md", f"{_NOTICE}\n")
        if self._format == "coco":
            categories = [{"id": i, "name": name} for i, name in enumerate(classes, 1)]
            document = {"images": self._images, "annotations": self._annotations, "categories": categories}
            write_text(folder / "annotations.json", json.dumps({"info": {"description": _NOTICE}} | document))
        elif self._format == "yolo":
            names = json.dumps(classes, ensure_ascii=False)
            write_text(folder / "data.yaml", f"train: images\nval: images\nnames: {names}\n")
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
    rows = zip(found.indices, np.hstack([(first + second) / 2, second - first]), strict=True)
    return "".join("{} {:.8f} {:.8f} {:.8f} {:.8f}\n".format(label, *box) for label, box in rows)


def _labelme(found: Detections, name: str, size: Size) -> dict[str, Any]:
    shapes: list[dict[str, Any]] = [
        {"label": label, "points": [box[:2], box[2:]], "shape_type": "rectangle", "group_id": None, "flags": {}}
        | {"description": f"model-labelled, score {score:.2f}"}
        for box, label, score in zip(found.boxes.tolist(), found.labels, found.scores, strict=True)
    ]
    image = {"imagePath": name, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}
    return {"version": "5.0.0", "flags": {}, "shapes": shapes} | image
