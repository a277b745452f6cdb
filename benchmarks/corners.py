"""Times every command on synthetic data of unusual shapes, beside the floor: decoding the images with Pillow.

python benchmarks/corners.py --out DIR [CORNER ...]
"""

import argparse
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import run_measured
from PIL import Image, ImageDraw

import netwright
from netwright.core.machine import usable_cores


class Corner(NamedTuple):
    task: str
    train: int  # images; validation and test have a fifth as many each, from 10 to 200
    size: tuple[int, int]
    classes: int
    sides: tuple[float, float] = (0.6, 0.9)  # of objects, as shares of the image's height
    objects: int = 1  # in an image, at most


CORNERS = {
    "80-classes": Corner("detect", 3000, (480, 360), 80, (0.1, 0.4), 8),
    "12-megapixels": Corner("detect", 100, (4000, 3000), 3, (0.08, 0.25), 8),
    "tiny-objects": Corner("detect", 150, (1280, 720), 2, (0.01, 0.02), 60),
    "huge-objects": Corner("detect", 300, (360, 640), 4, (0.35, 0.55)),
    "30-images": Corner("detect", 30, (640, 480), 3, (0.08, 0.25), 8),
    "large-masks": Corner("segment", 150, (2048, 1024), 20, (0.1, 0.4), 12),
    "photo-classes": Corner("classify", 4000, (500, 375), 80),
    "identities": Corner("embed", 4000, (250, 250), 400),
}


def scene(corner, labels, rng):
    """Tiles with their class's pattern of colours, on a blotchy ground. Returns the image and their boxes."""
    width, height = corner.size
    ground = Image.fromarray(rng.integers(40, 215, (9, 12, 3), np.uint8))
    image, boxes = ground.resize(corner.size, Image.Resampling.BILINEAR), []
    for label in labels:
        pattern = np.random.default_rng(label).integers(0, 256, (3, 3, 3)) + rng.normal(0, 20, (3, 3, 3))
        sides = (height * rng.uniform(*corner.sides) * rng.uniform(0.8, 1.2, 2)).clip(2, corner.size).astype(int)
        x, y = rng.integers(np.array([width, height]) - sides + 1).tolist()
        box = [x, y, *sides.tolist()]
        if not any(
            all(abs(2 * (box[i] - b[i]) + box[i + 2] - b[i + 2]) < box[i + 2] + b[i + 2] for i in (0, 1))
            for _, b in boxes
        ):
            tile = Image.fromarray(pattern.clip(0, 255).astype(np.uint8))
            image.paste(tile.resize(box[2:], Image.Resampling.NEAREST), box[:2])
            ImageDraw.Draw(image).rectangle((x, y, x + box[2] - 1, y + box[3] - 1), outline="black")
            boxes.append((int(label), box))
    return image, boxes


def write(corner, folder):
    rng, others = np.random.default_rng(0), min(max(corner.train // 5, 10), 200)
    for place, (split, count) in enumerate((("train", corner.train), ("val", others), ("test", others))):
        images, annotations = [], []
        for i in range(count):
            labels, name = rng.integers(corner.classes, size=rng.integers(corner.objects) + 1), f"{i}.jpg"
            if corner.task == "embed" and place:
                labels = [place * corner.classes + i // 4]
            image, boxes = scene(corner, labels, rng)
            path = folder / split / (name if corner.task in ("detect", "segment") else f"{labels[0]}/{name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=90)
            images.append({"id": i, "file_name": name, "width": image.width, "height": image.height})
            annotations += [
                {"image_id": i, "category_id": label + 1, "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
                | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
                for label, (x, y, w, h) in boxes
            ]
        if corner.task in ("detect", "segment"):
            document = {
                "images": images,
                "annotations": [each | {"id": i} for i, each in enumerate(annotations, 1)],
                "categories": [{"id": i + 1, "name": f"tile {i}"} for i in range(corner.classes)],
            }
            (folder / "annotations").mkdir(exist_ok=True)
            (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(corner, folder, budget):
    data, run, task = folder / "data", folder / "run", ["--task", corner.task]
    for old in (run, folder / "exported"):
        shutil.rmtree(old, ignore_errors=True)
    commands = {
        "inspect": [data, *task],
        "search": [data, *task, "--budget", budget, "--out", run],
        "eval": [run, data, "--json"],
        "predict": [run, data / "test"],
        "export": [run, "--format", "onnx", "--out", folder / "exported"],
        "bench": [run],
        "report": [run],
    }
    used = {
        name: run_measured(["-m", "netwright", name, *rest], folder / f"{name}.log") for name, rest in commands.items()
    }
    print("  seconds:", ", ".join(f"{name} {each['seconds']:.1f}" for name, each in used.items()))
    model, files = netwright.load(run), sorted((data / "test").rglob("*.jpg"))
    with ThreadPoolExecutor(usable_cores()) as pool:
        floor = seconds(lambda: list(pool.map(lambda file: Image.open(file).load(), files)))
    own = seconds(lambda: model.predict(files))
    print(f"  ms an image: Model.predict {1000 * own / len(files):.1f}, decoding alone {1000 * floor / len(files):.1f}")
    result = netwright.open_run(run)
    print(f"  peak {used['search']['gigabytes']:.1f} GB; {result.seconds}")
    print(f"  validation {result.metric}:", ", ".join(f"{m.score:.3f} at {m.latency_ms:.1f} ms" for m in result.models))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corners", nargs="*", help=f"of {', '.join(CORNERS)}; all by default")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="1m")
    args = parser.parse_args()
    for name in args.corners or CORNERS:
        print(name, flush=True)
        if not (args.out / name).exists():
            write(CORNERS[name], args.out / name / "data")
        measure(CORNERS[name], args.out / name, args.budget)


if __name__ == "__main__":
    main()
