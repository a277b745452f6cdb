"""What holds for every reader, whatever the task: on random data, on damaged data, and at the limits."""

import json
import os
import random
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from test_tools import OUTLINES
from writers import CLASSES, TOOLS, WRITERS, edit, edit_json, random_set, save, write_coco, write_voc, write_yolo

import netwright
from netwright import InputError
from netwright.core import files
from netwright.data.readers import records
from netwright.data.reading import read_dataset
from netwright.spaces.presets import PRESETS


def mask_of(pixels, boxes):
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for x1, y1, x2, y2, label in sorted(boxes, key=lambda b: (-(b[2] - b[0]) * (b[3] - b[1]), b[4])):
        mask[y1:y2, x1:x2] = label + 1
    return mask


def label_of(boxes):
    return CLASSES[boxes[0][0] % 3]


def items(data):
    return [(split, stem, *content) for split, images in data.items() for stem, content in images.items()]


def write_masks(root, data):
    save(root / "classes.txt", "\n".join(("background", *CLASSES)))
    for split, stem, pixels, boxes in items(data):
        save(root / "images" / split / f"{stem}.png", pixels)
        save(root / "masks" / split / f"{stem}.png", mask_of(pixels, boxes))


def write_outlines(root, data):
    def outline(document):
        for each in document["annotations"]:
            x, y, w, h = each["bbox"]
            each["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]

    write_coco(root, data)
    for file in root.glob("annotations/*"):
        edit_json(file, outline)


def write_folders(root, data):
    for split, stem, pixels, boxes in items(data):
        save(root / split / label_of(boxes) / f"{stem}.png", pixels)


def write_csv(root, data):
    rows = [f"pictures/{stem}.png,{label_of(boxes)},{split}\n" for split, stem, _, boxes in items(data)]
    save(root / "labels.csv", "path,label,split\n" + "".join(rows))
    for _, stem, pixels, _ in items(data):
        save(root / "pictures" / f"{stem}.png", pixels)


def write_npz(root, data):
    arrays = {f"x_{split}": [pixels[:40, :70] for pixels, _ in images.values()] for split, images in data.items()}
    arrays |= {f"y_{split}": [label_of(boxes) for _, boxes in images.values()] for split, images in data.items()}
    root.mkdir(exist_ok=True)
    np.savez(root / "data.npz", **arrays)


FORMATS = {name: (write, "detect") for name, write in WRITERS.items()} | {
    "masks": (write_masks, "segment"),
    "outlines": (write_outlines, "segment"),
    "folders": (write_folders, "classify"),
    "csv": (write_csv, "classify"),
    "npz": (write_npz, "classify"),
}
every_format = pytest.mark.parametrize(("write", "task"), FORMATS.values(), ids=FORMATS)
ALL = FORMATS | {name: (write, "detect") for name, write in TOOLS.items()}
every_reader = pytest.mark.parametrize(("write", "task"), ALL.values(), ids=ALL)
FILES = {name: each for name, each in FORMATS.items() if name != "npz"}
every_format_of_files = pytest.mark.parametrize(("write", "task"), FILES.values(), ids=FILES)


def wanted(data, task):
    def labels(pixels, boxes):
        if task == "detect":
            return sorted((*box[:4], CLASSES[box[4]]) for box in boxes)
        return mask_of(pixels, boxes).tolist() if task == "segment" else label_of(boxes)

    return sorted((split, pixels[:40, :70].tobytes(), labels(pixels, boxes)) for split, _, pixels, boxes in items(data))


def read(root, task):
    """In the form of `wanted`. An image is known by its pixels."""
    dataset = read_dataset(root, task=task)

    def labels(each):
        names = [dataset.classes[label] for label in each.labels]
        if task == "detect":
            return sorted((*box, name) for box, name in zip(each.boxes.tolist(), names, strict=True))
        return each.mask.read().tolist() if task == "segment" else names[0]

    samples = [(split, each) for split, samples in dataset.splits.items() for each in samples]
    return sorted((split, np.asarray(each.read(None))[:40, :70].tobytes(), labels(each)) for split, each in samples)


def photos(root, pattern):
    return sorted(path for path in root.rglob(f"{pattern}.png") if "masks" not in path.relative_to(root).parts)


def texts(root):
    return sorted(
        file for file in root.rglob("*") if file.suffix in (".json", ".jsonl", ".xml", ".txt", ".csv", ".yaml")
    )


@every_reader
@pytest.mark.parametrize("seed", range(2))
def test_a_random_set_reads_back(tmp_path, write, task, seed):
    counts = zip(("train", "val", "test"), np.random.default_rng(seed).integers(5, 12, 3), strict=True)
    write(tmp_path, data := random_set(seed, counts))
    assert read(tmp_path, task) == wanted(data, task)


@every_reader
def test_names_line_ends_and_litter_make_no_difference(tmp_path, write, task):
    data = {s: {f"café 猫 v1.{stem}": each for stem, each in images.items()} for s, images in random_set().items()}
    write(root := tmp_path / "my data (2)", data)
    for file in texts(root):
        file.write_bytes(b"\xef\xbb\xbf" + (file.read_text() + "\n\n").replace("\n", "\r\n").encode())
    for file in photos(root, "*"):
        file.rename(file.with_name(unicodedata.normalize("NFD", file.stem) + ".PNG"))
    for folder in [root, *(each for each in root.rglob("*") if each.is_dir())]:
        for name in (".DS_Store", "._a.png", "._a.txt", "._a.json", "__MACOSX/a.png", ".ipynb_checkpoints/a.png"):
            save(folder / name, "litter")
    before = {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}
    assert read(root, task) == wanted(data, task)
    assert {file: file.read_bytes() for file in root.rglob("*") if file.is_file()} == before


@every_format_of_files
def test_rotation_alpha_and_depth_make_no_difference(tmp_path, write, task):
    data = random_set()
    grey = data["train"]["tr2"][0]
    grey[:] = grey[..., :1]
    write(tmp_path, data)
    (turned, clear, deep), exif = (photos(tmp_path, f"tr{i}")[0] for i in range(3)), Image.Exif()
    exif[274] = 6
    Image.open(turned).transpose(Image.Transpose.ROTATE_90).save(turned, exif=exif)
    Image.open(clear).convert("RGBA").save(clear)
    Image.fromarray(grey[..., 0].astype(np.uint16) * 257).save(deep)
    assert read(tmp_path, task) == wanted(data, task)


@every_format_of_files
def test_bad_images_are_skipped_or_stop(tmp_path, write, task):
    write(tmp_path, random_set())
    first, second, *rest = photos(tmp_path, "tr*")
    Image.open(first).save(first, "JPEG")
    first.write_bytes(first.read_bytes()[:-300])
    second.write_text("not an image")
    notes = {(note.kind, note.file) for note in read_dataset(tmp_path, task=task).notes}
    assert {("truncated", str(first)), ("unreadable", str(second))} <= notes
    Image.open(rest[0]).save(rest[0], "TIFF", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    assert any("several pages" in note.message for note in read_dataset(tmp_path, task=task).notes)
    for file in rest:
        file.write_text("nor this")
    with pytest.raises(InputError, match="missing or unreadable"):
        read_dataset(tmp_path, task=task)


@every_format
def test_copies_leave_training_a_split_is_made_and_edits_are_seen(tmp_path, write, task):
    data = random_set(counts=(("train", 15), ("test", 4)))
    data["test"]["te0"] = data["train"]["tr0"]
    write(tmp_path, data)
    dataset = read_dataset(tmp_path, task=task)
    assert [len(samples) for samples in dataset.splits.values()] == [11, 3, 4]
    assert {"duplicate-image", "split", "small-validation"} <= {note.kind for note in dataset.notes}
    assert read(tmp_path, task) == read(tmp_path, task)
    shutil.rmtree(tmp_path)
    write(tmp_path, data := random_set(1))
    assert read(tmp_path, task) == wanted(data, task)


SCRAPS = [
    *(bytes([each]) for each in b'\xff\0-{",\n <:&*'),
    b"",
    b"nan",
    b"1e999",
    b"null",
    b"[]",
    b"9" * 30,
    b"9" * 5000,
]
VALUES = [
    None,
    -1,
    0,
    1e300,
    10**30,
    "",
    "x" * 5000,
    "\0",
    "\ud800",
    [],
    [[]],
    [1],
    [None] * 4,
    {},
    {"counts": "a"},
    True,
]
VALUES += [{"size": [10**9, 10**9], "counts": "0"}, {"size": [0, 0], "counts": [-1, 1]}, [["a"] * 6], [[1e18] * 6]]


def objects_in(value):
    yield from [value] * isinstance(value, dict)
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(each)


DAMAGED = ALL | {name: (lambda root, _, write=write: write(root), "segment") for name, write in OUTLINES.items()}


@pytest.mark.parametrize(("write", "task"), DAMAGED.values(), ids=DAMAGED)
def test_damage_gives_a_result_or_a_clear_error(tmp_path, write, task):
    write(tmp_path, random_set(counts=(("train", 2), ("val", 1))))
    rng, refused = random.Random(0), 0
    victims = [*texts(tmp_path), *tmp_path.glob("*.npz"), *tmp_path.glob("masks/*/*")] or photos(tmp_path, "*")
    for turn in range(int(os.environ.get("FUZZ_TURNS", 60))):
        file = rng.choice(victims)
        original = file.read_bytes()
        if file.suffix == ".json" and turn % 2:
            document = json.loads(original)
            entry = rng.choice(list(objects_in(document)))
            entry[rng.choice([*entry, "segmentation", "iscrowd"])] = rng.choice(VALUES)
            entry.pop("bbox" if turn % 3 == 0 else "", None)
            file.write_text(json.dumps(document))
        else:
            at = rng.randrange(len(original))
            at = rng.choice([at, at % 200, len(original) - 1 - at % 300]) % len(original)  # where the headers are
            scrap = rng.choice(SCRAPS)
            file.write_bytes(original[:at] + scrap + original[at + rng.choice([0, len(scrap), 3, 40, 10**6]) :])
        try:
            for each in read_dataset(tmp_path, task=task).split("all"):
                assert ((each.boxes >= 0) & (each.boxes <= each.size * 2)).all()
                assert not each.mask or each.mask.read().shape[::-1] == each.size
        except InputError as error:
            assert str(tmp_path) in str(error)
            refused += 1
        file.write_bytes(original)
    assert refused or write is write_folders


@every_format
def test_a_sheet_shows_each_split(tmp_path, write, task):
    write(tmp_path / "data", random_set())
    netwright.inspect(tmp_path / "data", task=task, sheet=tmp_path / "sheet.png")
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
    with pytest.raises(InputError, match="already exists"):
        netwright.inspect(tmp_path / "data", task=task, sheet=tmp_path / "sheet.png")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)) + "path: *a60\n"
ENTITIES = "".join(f'<!ENTITY e{i + 1} "&e{i};&e{i};">' for i in range(60))


@pytest.mark.parametrize(
    ("write", "file", "text", "words"),
    [
        (write_coco, "annotations/instances_val.json", "[" * 101 + "]" * 101, "limit is 100 levels"),
        (write_voc, "Annotations/tr0.xml", "<annotation>" * 200 + "</annotation>" * 200, "limit is 100 levels"),
        (
            write_voc,
            "Annotations/tr0.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e60;</annotation>',
            "XML",
        ),
        (
            write_voc,
            "Annotations/tr0.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "tr1.xml">]><annotation>&e;</annotation>',
            "XML",
        ),
        (write_yolo, "data.yaml", "names: " + "[" * 900 + "]" * 900, "limit is 100 levels"),
        (write_yolo, "data.yaml", LAUGHS, "limit of 2,000,000 values"),
        (write_yolo, "data.yaml", "#" * (files.SETTINGS + 1), "limit for such a file is 4 MB"),
        (write_yolo, "labels/train/tr0.txt", "0 .5 .5 .1 .1\n" * 100_001, "100,001 objects"),
    ],
    ids=range(8),
)
def test_past_a_limit_comes_a_refusal(tmp_path, write, file, text, words):
    write(tmp_path, random_set())
    save(tmp_path / file, text)
    with pytest.raises(InputError, match=f"{file}.*{words}"):
        read_dataset(tmp_path)


def test_the_limits_on_bytes_classes_pixels_and_parameters(tmp_path, monkeypatch):
    write_coco(tmp_path, random_set())
    file = tmp_path / "annotations/instances_train.json"
    edit(file, lambda text: text.replace('"ant"', json.dumps('\\"' + "[" * 200)))  # brackets in text are not nesting
    assert len(read_dataset(tmp_path).classes) == 4
    with monkeypatch.context() as patch, pytest.raises(InputError, match="4 classes, and the limit is 3"):
        patch.setattr(records, "_MOST_BOX_CLASSES", 3)
        read_dataset(tmp_path)
    Image.new("1", (14_000, 13_000)).save(tmp_path / "train/tr0.png")
    with pytest.raises(InputError, match=r"tr0.png.*exceeds limit"):
        read_dataset(tmp_path)
    with file.open("r+b") as stream:
        stream.truncate(files.LISTING + 1)  # a sparse file
    with pytest.raises(InputError, match="limit for such a file is 2,048 MB"):
        read_dataset(tmp_path)
    huge = PRESETS["spinenet-49"]
    huge.replace(backbone=huge.backbone.replace(scale=4, repeats=8)).write(tmp_path / "huge.json")
    with pytest.raises(InputError, match="the limit is 1,000,000,000"):
        netwright.describe(tmp_path / "huge.json")
