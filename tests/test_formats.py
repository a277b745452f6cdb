"""What is particular to each format."""

import re
import shutil

import pytest
from writers import (
    contents,
    edit,
    edit_json,
    expected,
    notes,
    random_set,
    save,
    write_coco,
    write_sku,
    write_voc,
    write_yolo,
)

from netwright import InputError
from netwright.data.dataset import Role
from netwright.data.reading import read_dataset

TRAIN_JSON, TRAIN_CSV = "annotations/instances_train.json", "annotations/annotations_train.csv"


def renumber(document):
    ids = {1: 90, 2: 0, 3: 7}
    for category in document["categories"]:
        category["id"] = ids[category["id"]]
    for annotation in document["annotations"]:
        annotation.update(category_id=str(ids[annotation["category_id"]]), image_id=str(annotation["image_id"]), id=0)


def outlines_only(document):
    for annotation in document["annotations"]:
        x, y, w, h = annotation.pop("bbox")
        annotation["segmentation"] = [[x, y, x + 1, y, x, y + 1], [x + w, y + h, x + 1, y + 1, x + 2, y + 1]]


def two_ids_for_one_file(document):
    document["images"].append(document["images"][0] | {"id": 99})
    document["annotations"][0]["image_id"] = 99


def swap_corners(document):
    x, y, w, h = document["annotations"][0]["bbox"]
    document["annotations"][0]["bbox"] = [x + w, y + h, -w, -h]


@pytest.mark.parametrize(
    "change",
    [
        renumber,
        outlines_only,
        two_ids_for_one_file,
        swap_corners,
        lambda d: d["categories"].insert(0, {"id": 0, "name": "ant"}),
        lambda d: d["categories"].append({"id": 9, "name": "unused"}),
        lambda d: d["images"][0].update(width=0, height=-1),
        lambda d: d["images"][0].pop("width"),
        lambda d: d["images"][0].update(file_name="C:\\photos\\train\\tr0.png"),
        lambda d: d["annotations"][0].update(segmentation={"counts": "abc", "size": [1, 1]}),
        lambda d: d["annotations"].append(d["annotations"][0] | {"bbox": [float("nan"), 1, 5, 5]}),
    ],
)
def test_coco_harmless_variation(tmp_path, change):
    write_coco(tmp_path, data := random_set())
    edit_json(tmp_path / TRAIN_JSON, change)
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["images"][1].update(id=0), r"images\[1\].*both 'tr0.png' and 'tr1.png'"),
        (lambda d: d["annotations"][2].update(image_id=77), r"annotations\[2\].*image id 77"),
        (lambda d: d["annotations"][2].update(category_id=77), r"annotations\[2\].*category id 77"),
        (lambda d: d["annotations"][2].update(bbox=[1, 2, 3]), r"annotations\[2\].*bbox"),
        (lambda d: d["categories"][1].update(name="ant"), "both named 'ant'"),
        (lambda d: d["categories"][1].update(name=None), "the name is empty"),
        (lambda d: d["images"][0].update(width=999), "999x.*resized"),
        (lambda d: d.pop("categories"), 'no "categories" list'),
    ],
)
def test_coco_ambiguity_stops(tmp_path, change, message):
    write_coco(tmp_path, random_set())
    edit_json(tmp_path / TRAIN_JSON, change)
    with pytest.raises(InputError, match=f"instances_train.json.*{message}"):
        read_dataset(tmp_path)


def test_coco_keeps_ids_crowds_and_background_images(tmp_path):
    data = random_set()
    data["train"]["tr7"] = data["train"]["tr7"][0], []
    write_coco(tmp_path, data)
    edit_json(tmp_path / TRAIN_JSON, renumber)
    edit_json(tmp_path / TRAIN_JSON, lambda d: d["annotations"][0].update(iscrowd=1))
    dataset = read_dataset(tmp_path)
    assert dict(zip(dataset.classes, dataset.class_ids, strict=True)) == {"ant": 90, "bee": 0, "cat": 7}
    assert list(dataset.split("train")[0].roles).count(Role.CROWD) == 1
    assert dataset.split("train")[7].objects == 0
    assert contents(tmp_path / "annotations/instances_test.json") == {"test": expected(data)["test"]}


@pytest.mark.parametrize(("damage", "message"), [(b"}{", r"line 3, column \d+"), (b"\xe9", "line 3: byte")])
def test_coco_damage_is_located(tmp_path, damage, message):
    write_coco(tmp_path, random_set(), roboflow=True)
    file = tmp_path / "valid/_annotations.coco.json"
    file.write_bytes(b'{\n"images": [\n' + damage)
    with pytest.raises(InputError, match=f"valid/_annotations.coco.json, {message}"):
        read_dataset(tmp_path)


def test_voc_zero_based(tmp_path):
    data = random_set()
    for _, boxes in data["val"].values():
        boxes.append((0, 0, 9, 9, 0))
    write_voc(tmp_path, data, origin=0)
    assert contents(tmp_path) == expected(data)
    assert notes(tmp_path, "zero-based")[0].file.endswith("va0.xml")


@pytest.mark.parametrize("slip", [(0, 5, 9, 9), (0, 0, 0, 0)])
def test_one_voc_corner_of_zero_moves_no_other_box(tmp_path, slip):
    write_voc(tmp_path, data := random_set())
    corners = "".join(f"<{tag}>{at}</{tag}>" for tag, at in zip(("xmin", "ymin", "xmax", "ymax"), slip, strict=True))
    box = f"<object><name>ant</name><bndbox>{corners}</bndbox></object></annotation>"
    edit(tmp_path / "Annotations/va0.xml", lambda text: text.replace("</annotation>", box))
    data["val"]["va0"][1].extend([(0, 4, 9, 9, 0)] * any(slip))
    assert contents(tmp_path) == expected(data)


def test_voc_decimals_parts_and_difficult(tmp_path):
    data = random_set()
    data["train"]["tr0"] = data["train"]["tr0"][0], [(1.5, 2.25, 20.5, 30, 0)]
    write_voc(tmp_path, data)
    part = "<part><name>leg</name><bndbox><xmin>3</xmin><ymin>3</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    edit(
        tmp_path / "Annotations/tr0.xml",
        lambda text: text.replace("<object>", f"<object>{part}<difficult>1</difficult>"),
    )
    assert contents(tmp_path) == expected(data)
    assert read_dataset(tmp_path).split("train")[0].roles.tolist() == [Role.DIFFICULT]


def test_voc_trainval_and_split_folders(tmp_path):
    write_voc(tmp_path, data := random_set())
    (tmp_path / "ImageSets/Main/train.txt").unlink()
    save(tmp_path / "ImageSets/Main/trainval.txt", "\n".join([*data["train"], *data["val"]]))
    save(tmp_path / "ImageSets/Main/ant_train.txt", "tr0 -1")
    assert contents(tmp_path) == expected(data)
    shutil.rmtree(tmp_path / "ImageSets")
    for split in data:
        (tmp_path / split).mkdir()
        for file in list(tmp_path.glob(f"*/{split[:2]}*")):
            file.rename(tmp_path / split / file.name)
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</size>", "", "malformed XML.*line"),
        ("<xmin>", "<xmin>x", "object 1: <xmin>"),
        ("<name>ant", "<name>", "no <name>"),
    ],
)
def test_voc_damage_is_located(tmp_path, old, new, message):
    write_voc(tmp_path, random_set())
    edit(tmp_path / "Annotations/tr2.xml", lambda text: text.replace(old, new, 1))
    with pytest.raises(InputError, match=f"tr2.xml.*{message}"):
        read_dataset(tmp_path)


def each_row(change):
    return lambda text: "".join(change(*map(float, row.split())) + "\n" for row in text.splitlines())


def as_polygon(c, x, y, w, h):
    return f"{c} {x - w / 2} {y} {x} {y - h / 2} {x + w / 2} {y} {x} {y + h / 2}" if c else f"0 {x} {y} {w} {h}"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(".", ","),
        each_row(lambda *values: " ".join(f"{value:.9e}" for value in values)),
        each_row(as_polygon),
        each_row(lambda c, x, y, w, h: f"{c} {x - w / 2} {y - h / 2} {x + w / 2} {y} {x} {y + h / 2}"),
    ],
)
def test_yolo_harmless_rows(tmp_path, change):
    write_yolo(tmp_path, data := random_set())
    for file in tmp_path.glob("labels/*/*.txt"):
        edit(file, change)
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 30 20 10 10", "pixels"),
        ("0 .5 .5 .1 .1 .93", "6 columns"),
        ("3 .5 .5 .1 .1", "class 3 is out of range"),
        ("0.5 .5 .5 .1 .1", "class 0.5"),
        ("ant .5 .5 .1 .1", "not a row of numbers"),
        ("0 .5 .5 .2 .2 .45 .45 2 .55 .55 1", "keypoints"),
        ("0 .7 .7 .2 .2 .65 .65 .72 .75 .7 .62", "keypoints"),
    ],
)
def test_yolo_ambiguous_rows_stop(tmp_path, row, message):
    write_yolo(tmp_path, random_set())
    save(tmp_path / "labels/val/va1.txt", f"0 .5 .5 .1 .1\n\n{row}\n")
    with pytest.raises(InputError, match=f"va1.txt, line 3.*{message}"):
        read_dataset(tmp_path)


def test_yolo_declared_keypoints_keep_their_boxes(tmp_path):
    write_yolo(tmp_path, data := random_set())
    edit(tmp_path / "data.yaml", lambda text: text + "kpt_shape: [2, 3]\n")
    edit(tmp_path / "labels/val/va1.txt", lambda text: text.replace("\n", " .1 .1 2 .9 .9 1\n"))
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("[ant, bee, cat]", "\n  2: cat\n  0: ant\n  1: bee"),
        lambda text: text.replace(": images", ": ../images"),
        lambda text: text.replace(": images/", ": C:\\old\\images\\"),
        lambda text: "path: /content/gone\n" + text,
        lambda text: text.replace("images/train", "train.txt"),
        lambda text: text.replace("images/train", "[images/train]"),
        lambda text: text + "download: |\n  open('ran', 'w')\n",
        lambda text: re.sub("names.*", "", text),
        None,
    ],
)
def test_yolo_descriptions(tmp_path, change, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_yolo(tmp_path, data := random_set())
    save(tmp_path / "train.txt", "".join(f"./images/train/{stem}.png\n" for stem in data["train"]))
    save(tmp_path / "labels/train/classes.txt", "ant\nbee\ncat\n")
    if change:
        edit(tmp_path / "data.yaml", change)
        assert contents(tmp_path / "data.yaml") == expected(data)
    else:
        (tmp_path / "data.yaml").unlink()
    assert contents(tmp_path) == expected(data)
    assert not notes(tmp_path, "no-image")
    assert not (tmp_path / "ran").exists()


def test_a_test_folder_that_the_yaml_file_forgot_is_read(tmp_path):
    write_yolo(tmp_path, data := random_set())
    edit(tmp_path / "data.yaml", lambda text: text.replace("test: images/test", ""))
    assert contents(tmp_path) == expected(data)


def test_yolo_background_orphans_and_no_labels(tmp_path):
    write_yolo(tmp_path, random_set())
    (tmp_path / "labels/train/tr0.txt").rename(tmp_path / "labels/train/orphan.txt")
    assert contents(tmp_path)["train"]["tr0"] == []
    assert notes(tmp_path, "no-image")[0].file.endswith("orphan.txt")
    shutil.rmtree(tmp_path / "labels")
    with pytest.raises(InputError, match=r"expected at .*labels/train/tr0\.txt"):
        read_dataset(tmp_path)


def test_yolo_validating_on_the_training_images_gets_a_real_split(tmp_path):
    write_yolo(tmp_path, data := random_set())
    edit(tmp_path / "data.yaml", lambda text: text.replace("images/val", "images/train"))
    found = contents(tmp_path)
    assert sorted([*found["train"], *found["val"]]) == sorted(data["train"])


def tensorflow_order(text):
    rows = (row.split(",") for row in text.splitlines())
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(
        ",".join([r[0], *r[6:], r[5], *r[1:5]]) + "\n" for r in rows
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "image_name,x1,y1,x2,y2,class,image_width,image_height\n" + text,
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
        lambda text: "\n".join(sorted(text.splitlines(), key=lambda row: row[8:])),
        lambda text: text + ",,,,,,,\n",
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace("\n", ",\n"),
        tensorflow_order,
    ],
)
def test_csv_harmless_variation(tmp_path, change):
    write_sku(tmp_path, data := random_set())
    edit(tmp_path / TRAIN_CSV, change)
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("tr0.png,1,2,3,4,ant\n", "6 columns"),
        ("tr0.png,1,two,3,4,ant,0,0\n", "four numbers"),
        ("a,b,c,d,e,f,g,h\n", "header"),
    ],
)
def test_csv_damage_is_located(tmp_path, row, message):
    write_sku(tmp_path, random_set())
    edit(tmp_path / TRAIN_CSV, lambda text: "\n" + row + text)
    with pytest.raises(InputError, match=f"annotations_train.csv, line 2.*{message}"):
        read_dataset(tmp_path)


def test_class_names_that_only_look_different(tmp_path):
    write_sku(tmp_path, random_set())
    edit(
        tmp_path / TRAIN_CSV,
        lambda text: text.replace("bee", "e\u0301", 1).replace("bee", "\u00e9").replace("cat", "Cat", 1),
    )
    assert read_dataset(tmp_path).classes == ("Cat", "ant", "bee", "cat", "\u00e9")
    assert "both 'Cat' and 'cat'" in notes(tmp_path, "class")[-1].message
