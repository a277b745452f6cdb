"""Writes one small random data set in each annotation format."""

import itertools
import json
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch
from PIL import Image

from netwright.data.reading import read_dataset
from netwright.tasks.detect.targets import Targets

CLASSES = ("ant", "bee", "cat")


def random_set(seed=0, counts=(("train", 8), ("val", 4), ("test", 4))):
    """{split: {stem: (pixels, [(x1, y1, x2, y2, label), ...])}}"""
    rng = np.random.default_rng(seed)
    data = {}
    for split, count in counts:
        data[split] = {}
        for i in range(count):
            width, height = 2 * int(rng.integers(40, 60)), 2 * int(rng.integers(24, 36))
            boxes = []
            for j in range(rng.integers(3, 6)):
                x, y = int(rng.integers(1, width - 22)), int(rng.integers(1, height - 22))
                boxes.append((x, y, x + int(rng.integers(4, 20)), y + int(rng.integers(4, 20)), j % 3))
            data[split][f"{split[:2]}{i}"] = rng.integers(0, 256, (height, width, 3), np.uint8), boxes
    return data


def examples(page, language="python"):
    """The code in a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (Path(__file__).parents[1] / "docs" / page).read_text(), re.S)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        Image.fromarray(content).save(path)


def write_coco(root, data, roboflow=False):
    for split, images in data.items():
        folder = "valid" if roboflow and split == "val" else split
        document = {
            "images": [],
            "annotations": [],
            "categories": [{"id": i + 1, "name": n} for i, n in enumerate(CLASSES)],
        }
        for i, (stem, (pixels, boxes)) in enumerate(images.items()):
            save(root / folder / f"{stem}.png", pixels)
            document["images"].append(
                {"id": i, "file_name": f"{stem}.png", "width": pixels.shape[1], "height": pixels.shape[0]}
            )
            document["annotations"] += [
                {"image_id": i, "category_id": label + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for x1, y1, x2, y2, label in boxes
            ]
        file = f"{folder}/_annotations.coco.json" if roboflow else f"annotations/instances_{split}.json"
        save(root / file, json.dumps(document, indent=1))


def write_voc(root, data, origin=1):
    for split, images in data.items():
        save(root / "ImageSets/Main" / f"{split}.txt", "\n".join(images))
        for stem, (pixels, boxes) in images.items():
            save(root / "JPEGImages" / f"{stem}.png", pixels)
            objects = "".join(
                f"<object><name>{CLASSES[label]}</name><bndbox><xmin>{x1 + origin}</xmin><ymin>{y1 + origin}</ymin>"
                f"<xmax>{x2 + origin - 1}</xmax><ymax>{y2 + origin - 1}</ymax></bndbox></object>\n"
                for x1, y1, x2, y2, label in boxes
            )
            size = f"<size><width>{pixels.shape[1]}</width><height>{pixels.shape[0]}</height></size>"
            save(
                root / "Annotations" / f"{stem}.xml",
                f"<annotation>\n<filename>stale.jpg</filename>{size}\n{objects}</annotation>",
            )


def write_yolo(root, data):
    save(
        root / "data.yaml", "".join(f"{split}: images/{split}\n" for split in data) + f"names: [{', '.join(CLASSES)}]\n"
    )
    for split, images in data.items():
        for stem, (pixels, boxes) in images.items():
            save(root / "images" / split / f"{stem}.png", pixels)
            h, w = pixels.shape[:2]
            rows = (
                f"{c} {(x1 + x2) / 2 / w:.8f} {(y1 + y2) / 2 / h:.8f} {(x2 - x1) / w:.8f} {(y2 - y1) / h:.8f}\n"
                for x1, y1, x2, y2, c in boxes
            )
            save(root / "labels" / split / f"{stem}.txt", "".join(rows))


def write_sku(root, data):
    for split, images in data.items():
        rows = []
        for stem, (pixels, boxes) in images.items():
            save(root / "images" / f"{stem}.png", pixels)
            rows += [
                f"{stem}.png,{x1},{y1},{x2},{y2},{CLASSES[c]},{pixels.shape[1]},{pixels.shape[0]}\n"
                for x1, y1, x2, y2, c in boxes
            ]
        save(root / "annotations" / f"annotations_{split}.csv", "".join(rows))


def corner_points(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]


def per_split(name, describe, join=json.dumps):
    """A writer of one file beside each split's images. `describe` takes an image's name, width, height and boxes."""

    def write(root, data):
        for split, images in data.items():
            entries = []
            for stem, (pixels, boxes) in images.items():
                save(root / split / f"{stem}.png", pixels)
                named = [(*box[:4], CLASSES[box[4]]) for box in boxes]
                entries.append(describe(f"{stem}.png", *pixels.shape[1::-1], named))
            if name.startswith("."):
                for stem, entry in zip(images, entries, strict=True):
                    save(root / split / f"{stem}{name}", join(entry))
            else:
                save(root / split / name, join(entries))

    return write


def labelme_entry(name, width, height, boxes):
    shapes = [{"label": c, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"} for x1, y1, x2, y2, c in boxes]
    return {"flags": {}, "shapes": shapes, "imagePath": name, "imageHeight": height, "imageWidth": width}


def cvat_entry(name, width, height, boxes):
    shapes = "".join('<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" label="{}"/>\n'.format(*box) for box in boxes)
    return f'<image name="{name}" width="{width}" height="{height}">{shapes}</image>'


def label_studio_entry(name, width, height, boxes):
    results = []
    for x1, y1, x2, y2, label in boxes:
        percent = 100 * np.array([x1, y1, x2 - x1, y2 - y1]) / ([width, height] * 2)
        value = dict(zip(("x", "y", "width", "height"), percent, strict=True)) | {"rectanglelabels": [label]}
        results.append({"from_name": "label", "original_width": width, "original_height": height, "value": value})
    return {"data": {"image": f"/data/upload/1/0badcafe-{quote(name)}"}, "annotations": [{"result": results}]}


def via_entry(name, width, height, boxes):
    shapes = [{"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1} for x1, y1, x2, y2, _ in boxes]
    described = zip(shapes, ({"insect": box[4]} for box in boxes), strict=True)
    return name, {"filename": name, "regions": [{"shape_attributes": a, "region_attributes": b} for a, b in described]}


def createml_entry(name, width, height, boxes):
    annotations = [
        {"label": c, "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}}
        for x1, y1, x2, y2, c in boxes
    ]
    return {"image": name, "annotations": annotations}


def dota_entry(name, width, height, boxes):
    rows = (" ".join(map(str, [*np.ravel(corner_points(*box[:4])), box[4], 0])) for box in boxes)
    return "\n".join(["imagesource:synthetic", *rows])


def huggingface_entry(name, width, height, boxes):
    sized = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2, _ in boxes]
    return json.dumps({"file_name": name, "objects": {"bbox": sized, "category": [box[4] for box in boxes]}})


def table_entry(name, width, height, boxes):
    return "".join(f"{c},{name},{x1},{y1},{x2 - x1},{y2 - y1}\n" for x1, y1, x2, y2, c in boxes)


TOOLS = {
    "labelme": per_split(".json", labelme_entry),
    "cvat": per_split("annotations.xml", cvat_entry, lambda rows: f"<annotations>{''.join(rows)}</annotations>"),
    "label-studio": per_split("project-1.json", label_studio_entry),
    "via": per_split("via_region_data.json", via_entry, lambda entries: json.dumps(dict(entries))),
    "createml": per_split("annotations.json", createml_entry),
    "dota": per_split(".txt", dota_entry, str),
    "huggingface": per_split("metadata.jsonl", huggingface_entry, "\n".join),
    "csv-boxes": per_split("boxes.csv", table_entry, lambda rows: "Label,Image,X,Y,Width,Height\n" + "".join(rows)),
}
WRITERS = {  # for the tests of what all readers share
    "coco": write_coco,
    "roboflow": lambda root, data: write_coco(root, data, roboflow=True),
    "voc": write_voc,
    "yolo": write_yolo,
    "sku110k": write_sku,
}


def expected(data):
    return {
        split: {stem: sorted((*box[:4], CLASSES[box[4]]) for box in boxes) for stem, (_, boxes) in images.items()}
        for split, images in data.items()
    }


def contents(path, **options):
    """What was read, in the form of `expected`."""
    dataset = read_dataset(path, **options)
    return {
        split: {
            s.path.stem: sorted(
                (*box, dataset.classes[label]) for box, label in zip(s.boxes.tolist(), s.labels, strict=True)
            )
            for s in samples
        }
        for split, samples in dataset.splits.items()
    }


def edit(path, change):
    path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def notes(path, kind, **options):
    return [note for note in read_dataset(path, **options).notes if note.kind == kind]


def targets_of(boxes, images, *, ignored=(), classes=1, size=(64, 64)):
    """A batch's labels, with classes in turn."""
    boxes, ignored = (torch.as_tensor(rows).float().reshape(-1, n) for rows, n in ((boxes, 4), (ignored, 5)))
    labels, images = torch.arange(len(boxes)) % classes, torch.as_tensor(images, dtype=torch.long)
    return Targets(boxes, labels, images, ignored, torch.ones(classes), size, torch.Generator().manual_seed(0))


def write_blocks(folder, counts, size=(64, 64), *, masks=False):
    """Synthetic red and green blocks on noise, easy enough to learn in a hundred steps. Boxes are in YOLO's format."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for kind in ("images", "masks" if masks else "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number in range(count):
            pixels, mask, rows = rng.integers(60, 110, (*size[::-1], 3), np.uint8), np.zeros(size[::-1], np.uint8), []
            for left, top in itertools.product(range(0, size[0] - 31, 32), range(0, size[1] - 31, 32)):
                (w, h), label = rng.integers(14, 27, 2), rng.integers(2)
                x, y = left + rng.integers(31 - w), top + rng.integers(31 - h)
                pixels[y : y + h, x : x + w, label], mask[y : y + h, x : x + w] = 240, label + 1
                rows.append([label, *(np.array([x + w / 2, y + h / 2, w, h]) / (size * 2))])
            Image.fromarray(pixels).save(folder / "images" / split / f"{number}.png", compress_level=1)
            if masks:
                Image.fromarray(mask).save(folder / "masks" / split / f"{number}.png")
            else:
                np.savetxt(folder / "labels" / split / f"{number}.txt", rows, "%.7g")
    (folder / "classes.txt").write_text("background\n" * masks + "red\ngreen\n")
    return folder


def pattern_image(pattern, rng, zoom=4):
    """Synthetic: a grid of dark and bright squares, with noise."""
    pixels = np.kron(pattern * 160 + 40, np.ones((zoom, zoom)))
    return (pixels + rng.normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)


def write_patterns(root, names_by_split, each, patterns=None):
    """Each name has its own pattern, and each image its own noise and size."""
    rng = np.random.default_rng(0)
    patterns = patterns or {name: rng.integers(2, size=(4, 4)) for names in names_by_split.values() for name in names}
    for split, names in names_by_split.items():
        for name, i in itertools.product(names, range(each)):
            save(root / split / name / f"{i}.png", pattern_image(patterns[name], rng, 4 + i % 2))
    return root


def write_tiny_classifier(path):
    """An architecture file that trains and exports in a moment."""
    parts = {"backbone": {"kind": "plain", "stages": [[8], [16]]}, "neck": {"kind": "direct"}}
    save(path, json.dumps({"task": "classify", "size": [16, 16], "head": {"kind": "class", "grid": 4}} | parts))
    return path
