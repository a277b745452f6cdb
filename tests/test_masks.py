"""Segmentation data as people lay it out and save it."""

import json

import numpy as np
import pytest
from PIL import Image, ImageFilter
from pycocotools import mask as coco_mask

import netwright
from netwright.api.inspection import read_data

COLOURS = np.array([(0, 0, 0), (128, 128, 128), (200, 30, 60)], np.uint8)
NAMES = ("ground", "sky", "car 2")
ITEMS = [(split, number) for split, count in (("train", 4), ("val", 2)) for number in range(count)]


def labels_of(split, number, classes=3):
    """Each image has its own mask, and one lacks the last class."""
    labels = np.zeros((30, 40), np.uint8)
    labels[2 + number : 14, 3 + len(split) : 25] = 1
    labels[18:, 20 + number :] = 2 * (classes > 2 and number != 1)
    return labels


def write(folder, image="images/{split}/{n}.jpg", mask="masks/{split}/{n}.png", encode=Image.fromarray, classes=3):
    for i, (split, number) in enumerate(ITEMS):
        names = {"split": split, "n": f"p{number}", "i": f"p{i}", "long": split.replace("val", "validation")}
        pictures = Image.new("RGB", (40, 30), (40 * i, 0, 0)), encode(labels_of(split, number, classes))
        for pattern, picture in zip((image, mask), pictures, strict=True):
            path = folder / pattern.format(**names)
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
    return folder


def check(folder, classes=3, wrong=0, **options):
    dataset = read_data(folder, options)
    assert (dataset.task, len(dataset.classes)) == ("segment", classes)
    samples = dataset.split("train") + dataset.split("val")
    for sample, item in zip(samples, ITEMS, strict=True):
        assert (sample.mask.read() != labels_of(*item, classes)).sum() <= wrong
        assert sample.labels.tolist() == np.unique(labels_of(*item, classes)).tolist()
    return dataset


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png"),
        ("{split}/Images/{n}.JPG", "{split}/Labels/{n}.png"),
        ("{split}/{n}.png", "{split}annot/{n}.png"),
        ("{split}/{n}.png", "{split}_labels/{n}_L.png"),
        ("{split}/{n}.jpg", "{split}/{n}_mask.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("{split}/image_{n}.png", "{split}/mask_{n}.png"),
        ("{split}/{n}/image.png", "{split}/{n}/mask.png"),
        ("{split}/batch {n}/img/é.1.jpg", "{split}/batch {n}/gt/é.1.tif"),
        ("segmentation/images/{long}/{n}.jpg", "segmentation/annotations/{long}/{n}.png"),
        ("img_dir/{split}/{n}.jpg", "ann_dir/{split}/{n}.png"),
        ("{split}/{i}.jpg", "ground_truth/{i}.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    assert check(write(tmp_path / "masks of roads", image, mask)).classes == ("0", "1", "2")


def test_voc_with_boxes_too(tmp_path):
    write(tmp_path, "JPEGImages/{i}.jpg", "SegmentationClass/{i}.png", paletted)
    write(tmp_path, "JPEGImages/{i}.jpg", "SegmentationObject/{i}.png")
    Image.new("RGB", (9, 9)).save(tmp_path / "JPEGImages/only boxes.jpg")
    for task, lists in (("Segmentation", ("p0 p1 p2 p3", "p4 p5", "p0 p1 p2 p3 p4 p5")), ("Main", ("p5", "p0"))):
        (tmp_path / "ImageSets" / task).mkdir(parents=True)
        for name, members in zip(("train", "val", "trainval"), lists, strict=False):
            (tmp_path / "ImageSets" / task / f"{name}.txt").write_text(members.replace(" ", "\r\n"))
    check(tmp_path)
    box = "<object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
    (tmp_path / "p5.xml").write_text(f"<annotation>{box}</annotation>")
    found = netwright.inspect(tmp_path)
    assert (found["task"], "--task segment" in str(found["notes"])) == ("detect", True)
    check(tmp_path, task="segment")


def test_cityscapes(tmp_path):
    image, mask = "leftImg8bit/{split}/ulm/{n}_leftImg8bit.png", "gtFine/{split}/ulm/{n}_gtFine_"
    for kind in ("labelIds", "color", "instanceIds", "labelTrainIds"):
        write(tmp_path, image, f"{mask}{kind}.png", lambda a: Image.fromarray(np.uint8([7, 26, 3])[a]))
    dataset = read_data(tmp_path, {})
    assert (len(dataset.classes), dataset.classes[13], dataset.class_ids[13]) == (19, "car", 26)
    np.testing.assert_array_equal(dataset.split("val")[0].mask.read(), np.uint8([0, 13, 255])[labels_of("val", 0)])


def paletted(labels, colours=((250, 250, 250), (0, 0, 9), (99, 0, 0))):
    image = Image.fromarray(labels)
    image.putpalette(np.uint8(colours).tobytes())
    return image


def coloured(labels):
    return Image.fromarray(COLOURS[labels])


def own_palette(labels):
    order = np.roll(range(3), int(labels.sum()) % 2 + int(labels[2].any()))
    return paletted(np.argsort(order).astype(np.uint8)[labels], COLOURS[order])


@pytest.mark.parametrize(
    ("encode", "ids"),
    [
        (paletted, (0, 1, 2)),
        (lambda a: Image.fromarray(a).convert("RGB"), (0, 1, 2)),
        (lambda a: Image.fromarray(a).convert("RGBA"), (0, 1, 2)),
        (lambda a: Image.fromarray(a.astype(np.uint16) * 1000), (0, 1000, 2000)),
        (lambda a: Image.fromarray(a * 100 + 7), (7, 107, 207)),
        (coloured, (0, 128, "#c81e3c")),
    ],
)
def test_encodings_give_the_same_classes_and_keep_their_values(tmp_path, encode, ids):
    assert check(write(tmp_path, encode=encode)).class_ids == ids


@pytest.mark.parametrize(
    ("suffix", "encode", "wrong"),
    [
        ("png", Image.fromarray, 0),
        ("png", lambda a: Image.fromarray(255 * a), 0),
        ("png", lambda a: Image.fromarray(a > 0), 0),
        ("jpg", lambda a: Image.fromarray(255 * a).convert("RGB"), 0),
        ("png", lambda a: Image.fromarray(255 * a).filter(ImageFilter.GaussianBlur(0.8)), 4),
    ],
)
def test_binary_masks(tmp_path, suffix, encode, wrong):
    dataset = check(write(tmp_path, mask="masks/{split}/{n}." + suffix, encode=encode, classes=2), 2, wrong)
    assert dataset.classes == ("background", "foreground")
    assert any(note.kind == "mask-values" for note in dataset.notes) == (encode is not Image.fromarray)
    assert check(tmp_path, 2, wrong, class_names="crack").classes == ("background", "crack")
    (tmp_path / "_classes.csv").write_text("Pixel Value, Class\n0, unlabeled\n1, hole")
    assert check(tmp_path, 2, wrong).classes == ("unlabeled", "hole")


@pytest.mark.parametrize(
    ("name", "text", "encode"),
    [
        ("classes.txt", "\ufeffground\r\nsky\r\n\r\ncar 2\r\n", Image.fromarray),
        ("classes.txt", "ground\nsky\ncar 2", lambda a: Image.fromarray(a * 50)),
        ("labels.txt", "__ignore__\nground\nsky\ncar 2", paletted),
        ("classes.txt", "10 ground\n20 sky\n30: car 2", lambda a: Image.fromarray(a * 10 + 10)),
        ("id2label.json", json.dumps(dict(enumerate(NAMES))), Image.fromarray),
        ("class_dict.csv", 'name,r,g,b\nground,0,0,0\n"sky", 128, 128, 128\ncar 2,200,30,60', coloured),
        ("class_dict.csv", "ground;#000000\nsky;#808080\ncar 2;#C81E3C", own_palette),
        ("label_colors.txt", "0 0 0\tground\n128 128 128\tsky\n200 30 60 car 2", coloured),
        ("labelmap.txt", "# label:rgb::\nground:0,0,0::\nsky:128,128,128::\ncar 2:200,30,60::", coloured),
        ("labelmap.txt", "ground:0,0,0::\nsky:128,128,128::\ncar 2:200,30,60::", Image.fromarray),
    ],
)
def test_class_tables(tmp_path, name, text, encode):
    (write(tmp_path, encode=encode) / name).write_text(text, encoding="utf-8")
    assert check(tmp_path).classes == NAMES


@pytest.mark.parametrize(
    ("last", "options", "classes"),
    [
        (255, {}, 2),
        (255, {"void": "none"}, 3),
        (255, {"class_names": "a,b,c"}, 3),
        (2, {"void": 2}, 2),
        (2, {"class_names": "a, b, Void"}, 2),
        (2, {"class_names": "a,b,c", "void": "c"}, 2),
    ],
)
def test_unlabelled_pixels(tmp_path, last, options, classes):
    dataset = read_data(write(tmp_path, encode=lambda a: Image.fromarray(np.uint8([0, 1, last])[a])), options)
    void = classes == 2 or (last == 255 and "void" not in options)
    assert len(dataset.classes) == classes
    assert dataset.split("val")[0].mask.read()[-1, -1] == (255 if void else 2)


def test_a_mask_of_the_unrotated_photo(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 30)).save(write(tmp_path) / "images/val/p0.jpg", exif=exif)
    with pytest.raises(netwright.InputError, match="--label-frame stored"):
        netwright.inspect(tmp_path)
    turned = read_data(tmp_path, {"label_frame": "stored"}).split("val")[0].mask.read()
    np.testing.assert_array_equal(turned, np.rot90(labels_of("val", 0), -1))


def blurred(labels):
    return Image.fromarray(100 * labels).filter(ImageFilter.GaussianBlur(0.8))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: (d / "masks/val/p1.png").unlink(), r"p1\.jpg has no mask"),
        (lambda d: Image.new("L", (20, 20)).save(d / "masks/val/p1.png"), r"p1\.png is 20x20, but .*p1\.jpg is 40x30"),
        (lambda d: [each.write_bytes(b"x") for each in d.glob("masks/train/*")], r"p0\.png: not a"),
        (lambda d: Image.new("L", (40, 30)).save(d / "masks/val/p1.bmp"), "matches two masks"),
        (lambda d: Image.new("RGB", (40, 30)).save(d / "images/val/p1.png"), "matches two images"),
        (lambda d: write(d, encode=blurred), "smoothed edges"),
        (lambda d: write(d / "x", "{i}.png", "{i}_mask.jpg"), "is a JPEG"),
        (lambda d: write(d, encode=own_palette), "different palette indices"),
        (lambda d: (d / "classes.txt").write_text("a\nb"), "has 2 names, but the masks have the values 0 to 2"),
        (lambda d: (d / "classes.txt").write_text("0 a\n1 b"), "the value 2, which .* does not name"),
        (lambda d: (write(d, encode=coloured) / "classes.txt").write_text("a,0,0,0\nb,128,128,128"), "#c81e3c"),
        (lambda d: (write(d, encode=coloured) / "classes.txt").write_text("a\nb\nc"), "gives no colours"),
        (lambda d: Image.new("L", (40, 30), 255).save(write(d, classes=2) / "masks/val/p1.png"), "--void 255"),
    ],
)
def test_ambiguity_stops_with_the_file_and_the_cause(tmp_path, spoil, message):
    spoil(write(tmp_path))
    with pytest.raises(netwright.InputError, match=message):
        netwright.inspect(tmp_path)


def test_coco_outlines_equal_pycocotools(tmp_path):
    Image.new("RGB", (40, 30)).save(tmp_path / "a.png")
    parts = [[2, 2, 30.5, 4, 16, 25], [33, 20, 39, 20, 39, 29, 33, 29]]
    expected = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(parts, 30, 40)))
    small = np.zeros((30, 40), np.uint8, order="F")
    small[6:9, 12:18] = 1
    expected[small > 0], expected[:5, 0], expected[26:29, 1:5] = 2, 255, 255
    outlines = [
        {"category_id": 9, "segmentation": {"size": [30, 40], "counts": coco_mask.encode(small)["counts"].decode()}},
        {"category_id": 5, "segmentation": parts},
        {"category_id": 5, "segmentation": {"size": [30, 40], "counts": [0, 5, 1195]}, "iscrowd": 1},
        {"category_id": 9, "segmentation": [], "bbox": [1, 26, 4, 3]},
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 5, "name": "leaf"}, {"id": 9, "name": "spot"}],
        "annotations": [each | {"image_id": 1} for each in outlines],
    }
    (tmp_path / "test.json").write_text(json.dumps(document))
    dataset = read_data(tmp_path, {"task": "segment"})
    assert (dataset.classes, dataset.class_ids) == (("background", "leaf", "spot"), (0, 5, 9))
    np.testing.assert_array_equal(dataset.split("test")[0].mask.read(), expected)
    assert [12, 6, 18, 9] in read_data(tmp_path, {}).split("test")[0].boxes.tolist()
    document["annotations"][1]["segmentation"] = [[1, 2, 3, 4, 5, 6, 7]]
    document["annotations"][1]["bbox"] = [1, 1, 5, 5]
    (tmp_path / "test.json").write_text(json.dumps(document))
    with pytest.raises(netwright.InputError, match=r"outline on a\.png is malformed"):
        read_data(tmp_path, {"task": "segment"})
