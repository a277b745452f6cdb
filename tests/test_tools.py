"""What is particular to the labelling tools' formats, and to tables."""

import base64
import io
import json
import random

import numpy as np
import pytest
from PIL import Image
from writers import TOOLS, WRITERS, contents, corner_points, expected, notes, random_set, save

from netwright import InputError
from netwright.data.dataset import Role
from netwright.data.reading import read_dataset

BOX = (10, 8, 30, 20)


def photos(root, *names):
    for i, name in enumerate(names):
        save(root / name, np.random.default_rng(i).integers(256, size=(48, 64, 3), dtype=np.uint8))
    return root


def boxes(root, **options):
    """Of the one image."""
    ((found,),) = (each.values() for each in contents(root, **options).values())
    return [(*np.round(box[:4], 1).tolist(), box[4]) for box in found]


def mask(root):
    return read_dataset(root, task="segment").split("all")[0].mask.read()


def block(x1, y1, x2, y2, value=1):
    pixels = np.zeros((48, 64), np.uint8)
    pixels[y1:y2, x1:x2] = value
    return pixels


def labelme(root, *shapes, name="a", **fields):
    shapes = [{"label": "crack"} | each for each in shapes]
    document = {"shapes": shapes, "imagePath": "..\\old.png", "imageWidth": 64, "imageHeight": 48} | fields
    save(photos(root, f"{name}.png") / f"{name}.json", json.dumps(document))
    return root


def cvat(root, inner, image='<image name="a.png" width="64" height="48">{}</image>', name="a.png"):
    save(photos(root, name) / "annotations.xml", f"<annotations>{image.format(inner)}</annotations>")
    return root


def label_studio(root, *values, **task):
    sized = {"from_name": "label", "original_width": 64, "original_height": 48, "id": "same"}
    annotations = [{"result": [sized | {"value": each} for each in values]}]
    task = task or {"data": {"image": "/data/local-files/?d=batch%201/a.png"}, "annotations": annotations}
    save(photos(root, "a.png") / "export.json", json.dumps([task]))
    return root


def via(root, shape, attributes=None, wrap=lambda each: each):
    entry = {"filename": "a.png", "regions": {"0": {"shape_attributes": shape, "region_attributes": attributes or {}}}}
    save(photos(root, "a.png") / "via.json", json.dumps(wrap({"a.png123": entry})))
    return root


def patch():
    Image.new("L", (20, 12), 1).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


PERCENT = (100 * np.array(corner_points(*BOX)) / (64, 48)).tolist()
XS, YS = np.array(corner_points(*BOX)).T.tolist()
OUTLINES = {
    "labelme polygon": lambda root: labelme(root, {"points": corner_points(*BOX)}),
    "labelme parts": lambda root: labelme(
        root, *({"points": corner_points(x, 8, x + 10, 20), "group_id": 0} for x in (10, 20))
    ),
    "labelme mask": lambda root: labelme(root, {"shape_type": "mask", "points": [[10, 8], [29, 19]], "mask": patch()}),
    "cvat polygon": lambda root: cvat(root, '<polygon label="crack" points="10,8;30,8;30,20;10,20"/>'),
    "cvat mask": lambda root: cvat(
        root, '<mask label="crack" rle="20, 240" left="10" top="7" width="20" height="13"/>'
    ),
    "cvat turned": lambda root: cvat(root, '<box label="crack" xtl="14" ytl="4" xbr="26" ybr="24" rotation="90"/>'),
    "label studio": lambda root: label_studio(root, {"points": PERCENT}, {"labels": ["crack"]}),
    "label studio turned": lambda root: label_studio(
        root,
        {"x": 3000 / 64, "y": 800 / 48, "width": 1200 / 64, "height": 2000 / 48, "rotation": 90, "labels": ["crack"]},
    ),
    "label studio min": lambda root: label_studio(
        root, image="a.png", label=[{"points": PERCENT, "polygonlabels": ["crack"]}], annotator=1, annotation_id=1
    ),
    "via project": lambda root: via(
        root,
        {"name": "polygon", "all_points_x": XS, "all_points_y": YS},
        {"type": {"crack": True, "dent": False}, "quality": "good"},
        lambda each: {"_via_settings": {}, "_via_img_metadata": each},
    ),
    "yolo polygon": lambda root: (
        save(photos(root, "a.png") / "a.txt", "0 " + " ".join(map(str, np.ravel(PERCENT) / 100))),
        save(root / "classes.txt", "crack"),
    ),
}


@pytest.mark.parametrize("write", OUTLINES.values(), ids=OUTLINES)
def test_an_outline_gives_a_box_and_a_mask(tmp_path, write):
    write(tmp_path)
    assert boxes(tmp_path) == [(*BOX, "crack")]
    assert np.array_equal(mask(tmp_path), block(*BOX))


@pytest.mark.parametrize(
    ("write", "box"),
    [
        (lambda root: labelme(root, {"shape_type": "circle", "points": [[30, 20], [36, 28]]}), (20, 10, 40, 30)),
        (
            lambda root: cvat(root, '<ellipse label="a" cx="30" cy="20" rx="5" ry="15" rotation="90"/>'),
            (15, 15, 45, 25),
        ),
        (lambda root: via(root, {"name": "circle", "cx": 30, "cy": 20, "r": 10}), (20, 10, 40, 30)),
        (lambda root: label_studio(root, {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25}), (16, 12, 48, 36)),
    ],
)
def test_ellipses(tmp_path, write, box):
    assert boxes(write(tmp_path))[0][:4] == box
    assert mask(tmp_path).sum() == pytest.approx(np.pi / 4 * (box[2] - box[0]) * (box[3] - box[1]), rel=0.04)


def test_labelme_sites_are_no_classes_and_other_shapes_are_counted(tmp_path):
    shapes = {"shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}, {"shape_type": "point", "points": [[1, 1]]}
    for site in ("bridge", "tunnel"):
        labelme(tmp_path / site, *shapes, {"label": "__ignore__", "points": corner_points(40, 30, 50, 40)}, name=site)
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.classes) == ("detect", ("crack",))
    assert [each.roles.tolist() for each in dataset.split("all")] == [[Role.OBJECT, Role.CROWD]] * 2
    assert "point (2)" in notes(tmp_path, "shape")[0].message
    assert read_dataset(tmp_path, task="classify").classes == ("bridge", "tunnel")


@pytest.mark.parametrize(
    "write",
    [
        lambda root: labelme(root, flags={"cat": True, "dog": False}),
        lambda root: cvat(root, '<tag label="cat"/>'),
        lambda root: label_studio(root, image="a.png", choice="cat", annotator=1, annotation_id=1),
        lambda root: save(photos(root, "a.png") / "metadata.jsonl", '{"file_name": "a.png", "label": "cat"}'),
        lambda root: save(photos(root, "a.png") / "metadata.csv", "file_name,animal\na.png,cat\n"),
    ],
)
def test_tools_label_whole_images(tmp_path, write):
    write(tmp_path)
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.classes) == ("classify", ("cat",))


def test_cvat_tracks(tmp_path):
    shapes = "".join(f'<box frame="{i}" outside="{i - 3}" xtl="10" ytl="8" xbr="30" ybr="20"/>' for i in (3, 4))
    assert boxes(cvat(tmp_path, shapes, '<track label="car">{}</track>', "frame_000003.PNG")) == [(*BOX, "car")]


def test_label_studio_reads_the_last_annotation_and_no_prediction(tmp_path):
    def result(label):
        return {"result": [{"from_name": "label", "value": {"points": PERCENT, "polygonlabels": [label]}}]}

    annotations = [result("first"), result("second"), result("skipped") | {"was_cancelled": True}]
    label_studio(tmp_path, data={"image": "a.png"}, annotations=annotations, predictions=[result("guess")])
    assert boxes(tmp_path) == [(*BOX, "second")]
    with pytest.raises(InputError, match=r"task 1: brush.*PNG"):
        read_dataset(label_studio(tmp_path, {"rle": [0, 1], "brushlabels": ["a"]}))


def test_via_attributes_and_tables(tmp_path):
    shape = {"name": "rect", "x": 10, "y": 8, "width": 20, "height": 12}
    with pytest.raises(InputError, match=r"--label-column.*colour, size"):
        read_dataset(via(tmp_path, shape, {"colour": "red", "size": "big"}))
    assert boxes(tmp_path, label_column="size") == [(*BOX, "big")]
    (tmp_path / "via.json").unlink()
    cells = (json.dumps(each).replace('"', '""') for each in ({}, shape, {"name": "nut"}))
    header = "filename,file_attributes,region_shape_attributes,region_attributes"
    save(tmp_path / "via.csv", header + '\na.png,"{}","{}","{}"'.format(*cells))
    assert boxes(tmp_path) == [(*BOX, "nut")]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("a.png,10,8,30,20", "object"),
        ("a.png,10,8,30,20,nut", "nut"),
        ("a.png,nut,10,8,30,20", "nut"),
        ("a.png,64,48,nut,10,8,30,20", "nut"),
        ('"image","xmin","ymin","xmax","ymax","label"\n"a.png",10.0,8,30,20,"nut"', "nut"),
        ("file name\tcx\tcy\tw\th\na.png\t20\t14\t20\t12", "object"),
        ('image_id,width,height,bbox,source\na,64,48,"[10.0, 8.0, 20.0, 12.0]",farm', "object"),
        (f"ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,nut,1,{10 / 64},{30 / 64},{8 / 48},{20 / 48}", "nut"),
        ("Nuts, week 3;;;;\n;;;;\nBild;;;;\nPhoto;Left;Top;Width;Height\n;;;;\na.png;10,0;8,0;20,00;12,0", "object"),
        ("a.png,1.0e+01,8.0e+00,3.0e+01,2.0e+01", "object"),
        ('sep=,\n,image,x1,y1,x2,y2\n,a.png,"10,0",8,30,20', "object"),
    ],
)
def test_tables_of_boxes(tmp_path, text, label):
    save(photos(tmp_path, "a.png") / "labels.csv", text)
    assert boxes(tmp_path) == boxes(tmp_path / "labels.csv") == [(*BOX, label)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,30,20,8,6,nut", "Add a header"),
        ('image,x1,y1,x2,y2\na.png,5,8,"1,030",20', "1,030 could be"),
        ("filename,nut,bolt\na.png,0,1\nb.png,1,0\nc.png,n/a,0", "'n/a' should be 0 or 1"),
        ("filename,nut,bolt\na.png,1,1", "both 'nut' and 'bolt'"),
    ],
)
def test_ambiguous_tables_stop(tmp_path, text, cause):
    save(photos(tmp_path, "a.png") / "labels.csv", text)
    with pytest.raises(InputError, match=rf"labels\.csv, line \d.*{cause}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("right", ["1.030", "1.030,0", "1\xa0030"])
def test_thousands_beside_decimal_commas(tmp_path, right):
    save(tmp_path / "a.png", np.zeros((30, 1100), np.uint8))
    save(tmp_path / "labels.csv", f"image;x1;y1;x2;y2\na.png;10,5;8;{right};20")
    assert boxes(tmp_path) == [(10.5, 8, 1030, 20, "object")]


def test_one_hot_columns(tmp_path):
    for split in ("train", "valid"):
        save(
            tmp_path / split / "_classes.csv",
            f"filename, pear, plum, fig\n{split}0.png, 0, 1, 0\n{split}1.png, 1, 0, 0",
        )
    dataset = read_dataset(photos(tmp_path, *(f"{s}/{s}{i}.png" for s in ("train", "valid") for i in (0, 1))))
    assert [dataset.classes[each.labels[0]] for each in dataset.split("all")] == ["plum", "pear"] * 2


@pytest.mark.parametrize("seed", range(12))
def test_a_set_in_two_formats_reads_as_in_either(tmp_path, seed):
    names = random.Random(seed).sample(sorted({*WRITERS, *TOOLS} - {"roboflow"}), 2)
    for name in names:
        (WRITERS | TOOLS)[name](tmp_path / name, data := random_set(seed))
    assert [contents(tmp_path / name) for name in names] == [expected(data)] * 2
    assert contents(tmp_path) == expected(data)
