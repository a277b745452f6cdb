"""The same scenes in each format that can hold outlines or keypoints, and those through augmentation."""

import json
import math
import re

import numpy as np
import pytest
from commands import cli, refusal
from darts import CLASSES, POINTS, bounds, scene, write_darts
from PIL import Image, ImageOps
from writers import save

import netwright
from netwright.core.images import PADDING, SPREAD
from netwright.core.recipe import Recipe
from netwright.data.augment import Augmenter, Flips
from netwright.data.cache import ImageCache
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.spaces.presets import PRESETS, for_task
from netwright.tasks.detect.branch import lattice
from netwright.tasks.instances.shapes import MARGIN, SIDE

SIZE, COUNT = (128, 96), 6
RNG = np.random.default_rng(0)
SCENES = {f"train{i}": scene(RNG) for i in range(COUNT)}  # as write_darts makes them


def text(values, between=" "):
    return between.join(f"{each:.6f}" for each in np.ravel(values))


def turned(corners):
    """Its centre, sides and degrees."""
    along, across = corners[1] - corners[0], corners[3] - corners[0]
    return corners.mean(0), np.hypot(*np.c_[along, across]), math.degrees(math.atan2(along[1], along[0]))


def yolo(root, stem, darts, pointed):
    rows = []
    for label, corners, points in darts:
        low, high = corners.min(0) / SIZE, corners.max(0) / SIZE
        values = [*(low + high) / 2, *high - low, *np.c_[points / SIZE, [2] * 3].ravel()] if pointed else corners / SIZE
        rows.append(f"{label} {text(values)}")
    save(root / f"labels/{stem}.txt", "\n".join(rows))
    skeleton = f"kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\nkpt_names:\n  0: {list(POINTS)}\n" * pointed
    save(root / "data.yaml", f"train: images\nnames: {list(CLASSES)}\n{skeleton}")


def labelme(root, stem, darts, pointed):
    shapes = []
    for i, (label, corners, points) in enumerate(darts):
        group = {"group_id": i if i % 2 else None}
        shapes.append({"label": CLASSES[label], "points": corners.tolist(), "shape_type": "polygon"} | group)
        named = zip(POINTS, points.tolist(), strict=True)
        shapes += [{"label": name, "points": [each], "shape_type": "point"} | group for name, each in named] * pointed
    save(root / f"images/{stem}.json", json.dumps({"shapes": shapes, "imagePath": f"{stem}.png"}))


def cvat(root, stem, darts, pointed):
    shapes = ""
    for i, (label, corners, points) in enumerate(darts, 1):
        centre, sides, degrees = turned(corners)
        box = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*centre - sides / 2, *centre + sides / 2)
        shapes += f'<box label="{CLASSES[label]}" {box} rotation="{degrees}" group_id="{i}"/>'
        parts = (
            f'<points label="{name}" points="{text(each, ",")}"/>' for name, each in zip(POINTS, points, strict=True)
        )
        shapes += f'<skeleton label="dart" group_id="{i}">{"".join(parts)}</skeleton>' * pointed
    image = f'<image name="{stem}.png" width="128" height="96">{shapes}</image>'
    save(root / f"annotations_{stem[5:]}.xml", f"<annotations>{image}</annotations>")


def label_studio(root, stem, darts, pointed):
    results, frame = [], {"original_width": 128, "original_height": 96, "from_name": "label"}
    for i, (label, corners, points) in enumerate(darts):
        (x, y), (_, sides, degrees) = 100 * corners[0] / SIZE, turned(corners)
        value = {"x": x, "y": y, "width": sides[0] / 1.28, "height": sides[1] / 0.96, "rotation": degrees}
        results.append(frame | {"id": f"box{i}", "value": value | {"rectanglelabels": [CLASSES[label]]}})
        for name, (x, y) in zip(POINTS, 100 * points / SIZE, strict=True) if pointed else ():
            value = {"x": x, "y": y, "width": 0.3, "keypointlabels": [name]}
            results.append(frame | {"id": f"{name}{i}", "parentID": f"box{i}", "value": value})
    task = {"data": {"image": f"{stem}.png"}, "annotations": [{"result": results}]}
    save(root / f"task_{stem[5:]}.json", json.dumps([task]))


def via(root, stem, darts, pointed):
    regions = []
    for label, corners, points in darts:
        outline = {"name": "polygon", "all_points_x": corners[:, 0].tolist(), "all_points_y": corners[:, 1].tolist()}
        dots = [({"name": "point", "cx": x, "cy": y}, name) for name, (x, y) in zip(POINTS, points, strict=True)]
        for shape, name in [(outline, CLASSES[label]), *dots * pointed]:
            regions.append({"shape_attributes": shape, "region_attributes": {"label": name}})
    save(root / f"via_{stem[5:]}.json", json.dumps({stem: {"filename": f"{stem}.png", "regions": regions}}))


def dota(root, stem, darts, _):
    save(root / f"labelTxt/{stem}.txt", "".join(f"{text(corners)} {CLASSES[label]} 0\n" for label, corners, _ in darts))


def voc(root, stem, darts, _):
    objects = ""
    for label, corners, _ in darts:
        centre, sides, degrees = turned(corners)
        box = "<cx>{}</cx><cy>{}</cy><w>{}</w><h>{}</h><angle>{}</angle>".format(*centre, *sides, math.radians(degrees))
        objects += f"<object><name>{CLASSES[label]}</name><robndbox>{box}</robndbox></object>"
    save(root / f"images/{stem}.xml", f"<annotation>{objects}</annotation>")


def huggingface(root, stem, darts, _):
    objects = [
        {"bbox": [*each.min(0), *np.ptp(each, 0)], "category": CLASSES[label], "segmentation": [each.ravel().tolist()]}
        for label, each, _ in darts
    ]
    with (root / "metadata.jsonl").open("a") as stream:
        print(json.dumps({"file_name": f"images/{stem}.png", "objects": objects}), file=stream)


def written(root, writer, pointed):
    for stem, (pixels, *darts) in SCENES.items():
        save(root / f"images/{stem}.png", pixels)
        writer(root, stem, list(zip(*darts, strict=True)), pointed)
    return root


def assert_same(dataset, reference, least=0.99):
    samples, wanted = ({each.path.stem: each for each in data.split("all")} for data in (dataset, reference))
    assert samples.keys() == wanted.keys() and dataset.skeleton == reference.skeleton
    for stem, sample in samples.items():
        table = sample.shapes.overlaps(wanted[stem].shapes, np.zeros(len(wanted[stem].boxes), bool))
        assert len(table) == len(table.T) == sample.objects and table.max(1).min() > least
        names = [reference.classes[each] for each in wanted[stem].labels[table.argmax(1)]]
        assert [dataset.classes[each] for each in sample.labels] == names


POINTED = yolo, labelme, cvat, label_studio, via


@pytest.mark.parametrize(
    ("task", "writer"),
    [(task, each) for task in ("instances", "oriented") for each in (*POINTED, dota, voc, huggingface)]
    + [("keypoints", each) for each in POINTED],
)
def test_each_format_gives_the_same_shapes_and_names_their_task(tmp_path, task, writer):
    data = written(tmp_path / "data", writer, task == "keypoints")
    assert_same(
        read_dataset(data, task=task), read_dataset(write_darts(tmp_path / "coco", {"train": COUNT}), task=task)
    )
    plain = netwright.inspect(data)
    assert plain["task"] == "detect" and sorted(plain["classes"]) == sorted(CLASSES)
    assert any(f"--task {task}" in note["message"] for note in plain["notes"])


def test_coco_s_shapes_are_those_that_were_drawn(darts, tmp_path):
    (pixels, _, corners, points), order = (
        SCENES["train0"],
        np.argsort([bounds(each)[0] for each in SCENES["train0"][2]]),
    )
    masks, boxes, keypoints = (
        next(each for each in read_dataset(darts, task=task).split("train") if each.path.stem == "train0").shapes
        for task in ("instances", "oriented", "keypoints")
    )
    np.testing.assert_allclose(keypoints.keypoints, np.dstack([points[order], np.ones((len(order), 3))]))
    np.testing.assert_allclose(np.sort(boxes.corners, 1), np.sort(corners[order], 1), atol=1e-6)
    assert (masks.masks.any(0) == (pixels.max(2) > 140)).mean() > 0.99
    assert (
        "left_fin and right_fin" in cli("inspect", darts, "--task", "keypoints", "--sheet", tmp_path / "a.png").stdout
    )


@pytest.mark.parametrize("task", ["instances", "oriented", "keypoints"])
def test_shapes_turn_with_a_photo_that_was_labelled_as_it_is_stored(tmp_path, task):
    data = write_darts(tmp_path, {"train": COUNT})
    before = read_dataset(data, task=task).split("all")
    for sample in before:
        (exif := Image.Exif())[0x112] = 6
        Image.open(sample.path).copy().save(sample.path, exif=exif)
    for sample in read_dataset(data, task=task, label_frame="stored").split("all"):
        photo, marked = ImageOps.exif_transpose(Image.open(sample.path)), Image.new("RGB", sample.size)
        sample.shapes.paint(marked, [(255, 255, 255)] * len(sample.boxes), 1)
        near = (
            np.asarray(photo.convert("RGB").resize((24, 32), Image.BOX).resize(photo.size, Image.BILINEAR)).max(2) > 66
        )
        assert near[np.asarray(marked).any(2)].mean() > 0.95


def test_what_is_missing_or_unclear_is_named(tmp_path, shelves):
    for task, what in (("instances", "outlines"), ("oriented", "turned boxes"), ("keypoints", "keypoints")):
        assert "boxes alone" in (message := refusal("inspect", shelves, "--task", task)) and what in message
    data = written(tmp_path / "labelme", labelme, True)
    document = json.loads((file := data / "images/train0.json").read_text())
    file.write_text(json.dumps(document | {"shapes": document["shapes"][:1] + document["shapes"][4:]}))
    assert [each["kind"] for each in netwright.inspect(data, task="keypoints")["notes"]].count("no-shape") == 1
    file.write_text(json.dumps(document | {"shapes": document["shapes"] + document["shapes"][:1]}))
    assert "train0.json" in (message := refusal("inspect", data, "--task", "keypoints")) and "in 2 boxes" in message
    config = written(tmp_path / "yolo", yolo, True) / "data.yaml"
    good = config.read_text()
    for old, new, words in (
        ("[0, 2, 1]", "[1, 2, 0]", "flip_idx"),
        ("[3, 3]\nflip_idx: [0, 2, 1]", "[4, 3]", "4 points"),
    ):
        config.write_text(good.replace(old, new))
        assert words in refusal("inspect", config, "--task", "keypoints")
        assert netwright.inspect(config)["task"] == "detect"


def augmented(darts, name, seed):
    """The pixels of a batch from 0 to 255, its regions, and what is wanted of them."""
    dataset = read_dataset(darts, task=name)
    recipe, samples = Recipe(contrast=0, brightness=0), dataset.split("train")
    task = dataset.spec.load("training")(
        dataset, Statistics.of(samples), ImageCache(128, None, folder=None, threads=1), recipe
    )
    architecture = for_task(PRESETS["mobilenetv4"], **dataset.task_fields).replace(size=(160, 128))
    images, targets = task.batch(
        samples[:12], architecture, Augmenter(np.random.default_rng(seed), recipe, Flips(True, True))
    )
    return images.permute(0, 2, 3, 1).numpy() * SPREAD + PADDING, *targets.shapes


def colours(pixels, images, points):
    x, y = np.moveaxis(np.floor(np.asarray(points)).astype(int), -1, 0)
    inside = (x >= 0) & (x < pixels.shape[2]) & (y >= 0) & (y < pixels.shape[1])
    return pixels[images.numpy()[:, None], y * inside, x * inside], inside


@pytest.mark.parametrize("seed", range(3))
def test_shapes_follow_the_pixels_through_augmentation(darts, seed):
    pixels, regions, masks = augmented(darts, "instances", seed)
    seen, inside = colours(pixels, regions.images, np.dstack(lattice(regions.boxes, SIDE, MARGIN)))
    assert (((seen.max(2) > 150) & inside) == masks.flatten(1).numpy()).mean() > 0.97

    pixels, regions, corners = augmented(darts, "oriented", seed)
    centres = corners.mean(1, keepdim=True)
    for scale, bright in ((0.8, True), (1.25, False)):
        seen, inside = colours(pixels, regions.images, centres + scale * (corners - centres))
        assert ((seen.max(2) > 150) == bright)[inside].mean() > 0.95

    pixels, regions, points = augmented(darts, "keypoints", seed)
    whole = ~points.isnan().any(2).any(1)
    seen, inside = colours(pixels, regions.images[whole], points[whole, :1, :2])
    assert whole.sum() > 20 and seen[inside].min() > 200
    (x, y), (across, down) = ((points[whole, i, :2] - points[whole, 0, :2]).T for i in (1, 2))
    assert (x * down - y * across < 0).all()  # the left fin stays on the left


def test_points_without_boxes_and_flags_without_twos(tmp_path):
    data, wanted = (
        written(tmp_path / "cvat", cvat, True),
        read_dataset(write_darts(tmp_path / "a", {"train": COUNT}), task="keypoints"),
    )
    for file in data.glob("*.xml"):
        file.write_text(re.sub("<box .*?/>", "", file.read_text()))
    assert "--task keypoints" in refusal("inspect", data)
    dataset = read_dataset(data, task="keypoints")
    assert dataset.classes == ("dart",)
    for each in (dataset, wanted):
        points = np.concatenate([sample.shapes.keypoints for sample in each.split("all")])
        np.testing.assert_allclose(
            np.sort(points[..., :2], 0), np.sort(np.concatenate([x[3] for x in SCENES.values()]), 0)
        )
    data = written(tmp_path / "yolo", yolo, True)
    for file in data.glob("labels/*"):
        file.write_text(file.read_text().replace("2.000000", "1"))
    assert all(each.shapes.keypoints[..., 2].all() for each in read_dataset(data, task="keypoints").split("all"))


def test_points_that_share_a_name_are_numbered(tmp_path):
    file = write_darts(tmp_path, {"train": COUNT}) / "annotations/instances_train.json"
    file.write_text(file.read_text().replace("left_fin", "fin").replace("right_fin", "fin"))
    assert read_dataset(tmp_path, task="keypoints").skeleton.names == ("0", "1", "2")
