"""Synthetic scenes of turned bars with a white tip, labelled with outlines and keypoints."""

import json

import numpy as np
from PIL import Image, ImageDraw
from writers import save

CLASSES, POINTS = ("red", "blue"), ("tip", "left_fin", "right_fin")


def rectangles(centres, sides, angles):
    """[n, 4, 2] corners, clockwise. The first side runs from the tail's left to the tip's."""
    along = np.column_stack([np.cos(angles), np.sin(angles)])
    axes = np.stack([along, along[:, ::-1] * (-1, 1)], 1) * np.asarray(sides)[..., None]
    return np.asarray(centres)[:, None] + np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2 @ axes


def scene(rng, size=(128, 96)):
    """Pixels, and each dart's class, corners and [3, 2] keypoints. No two darts touch."""
    cells = np.array([(x, y) for x in range(32, size[0], 64) for y in range(24, size[1], 48)])
    count = max(2, round(len(cells) * rng.uniform(0.5, 1)))
    centres = rng.permutation(cells)[:count] + rng.uniform(-1, 1, (count, 2)) * (8, 2)
    corners = rectangles(centres, rng.uniform((28, 12), (38, 18), (count, 2)), rng.uniform(0, 2 * np.pi, count))
    points = np.array([(0.1, 0.4, 0.4, 0.1), (0.8, 0.1, 0, 0.1), (0.1, 0, 0.1, 0.8)]) @ corners
    picture, labels = Image.new("RGB", (4 * size[0], 4 * size[1]), (40, 60, 40)), rng.integers(2, size=count)
    pen = ImageDraw.Draw(picture)
    for label, outline, (tip, *_) in zip(labels, 4 * corners, 4 * points, strict=True):
        pen.polygon(outline.ravel().tolist(), ((220, 60, 60), (60, 110, 240))[label])
        pen.circle(tip.tolist(), 16, "white")
    pixels = np.asarray(picture.reduce(4)) + rng.normal(0, 4, (size[1], size[0], 3))
    return pixels.clip(0, 255).astype(np.uint8), labels.tolist(), corners, points


def bounds(corners):
    return [*corners.min(0).tolist(), *corners.max(0).tolist()]


def write_darts(root, counts, size=(128, 96)):
    """In COCO's format."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        images, annotations = [], []
        for i in range(count):
            pixels, *darts = scene(rng, size)
            save(root / split / f"{split}{i}.png", pixels)
            images.append({"id": i, "file_name": f"{split}{i}.png", "width": size[0], "height": size[1]})
            for label, corners, points in zip(*darts, strict=True):
                x1, y1, x2, y2 = bounds(corners)
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": i, "category_id": label + 1, "iscrowd": 0}
                    | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 0.53 * (x2 - x1) * (y2 - y1), "num_keypoints": 3}
                    | {"segmentation": [corners.ravel().tolist()], "keypoints": np.c_[points, [2] * 3].ravel().tolist()}
                )
        categories = [{"id": i, "name": name, "keypoints": POINTS} for i, name in enumerate(CLASSES, 1)]
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        save(root / "annotations" / f"instances_{split}.json", json.dumps(document))
    return root
