"""Data as people publish it: odd layouts, files that go unused, sets that make no sense, archives, and several sets."""

import json
import shlex
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import cli, refusal
from PIL import Image
from pycocotools import mask as coco_masks
from test_tools import BOX, block, boxes, photos
from writers import (
    TOOLS,
    WRITERS,
    contents,
    edit,
    edit_json,
    expected,
    notes,
    random_set,
    save,
    write_coco,
    write_patterns,
    write_tiny_classifier,
    write_voc,
    write_yolo,
)

import netwright
from netwright import InputError
from netwright.core.images import read_image
from netwright.data import probing
from netwright.data.reading import read_dataset
from netwright.runtime import lettering

HEIC = Path(__file__).with_name("images") / "turned.heic"  # synthetic: 48 x 32 as stored, with a red corner
ROW = "0 0.3125 0.2916667 0.3125 0.25"  # BOX


def coco(root, *entries, names=("rod",)):
    document = {
        "images": [{"id": 0, "file_name": "a.png"}],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [10, 8, 20, 12]} | each for each in entries],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
    }
    save(photos(root, "a.png") / "instances_default.json", json.dumps(document))
    return root


def masked(root, mask, count=5, **files):
    for i in range(count):
        save(root / "masks" / f"{i}.png", mask)
    for name, content in files.items():
        save(root / name.replace("_", "."), content if isinstance(content, str) else json.dumps(content))
    return photos(root, *(f"images/{i}.png" for i in range(count)))


def first_mask(root, **options):
    dataset = read_dataset(root, **options)
    return dataset.classes, dataset.split("train")[0].mask.read().tolist()


def test_coco_rotation_ignore_flags_and_other_spellings(tmp_path):
    coco(tmp_path, {"bbox": [12, 28, 40, 8], "attributes": {"rotation": 90.0}}, {"ignore": 1, "iscrowd": 0})
    edit(tmp_path / "instances_default.json", lambda t: t.replace("file_name", "filename").replace("tions", "tion"))
    (sample,) = read_dataset(tmp_path).split("all")
    assert (sample.boxes.tolist(), sample.roles.tolist()) == ([list(BOX), [28, 12, 36, 52 - 4]], [1, 0])


def test_a_brush_s_masks_are_objects_and_crowds_are_not(tmp_path):
    runs = coco_masks.encode(np.asfortranarray(block(*BOX)))
    crowd = {"iscrowd": 1, "segmentation": runs | {"counts": runs["counts"].decode()}}
    assert first_mask(coco(tmp_path, crowd), task="segment")[1] == block(*BOX).tolist()
    assert read_dataset(coco(tmp_path, crowd, {"bbox": [1, 1, 5, 5]})).split("all")[0].objects == 1
    by_cvat = crowd | {"attributes": {"occluded": False}}
    assert read_dataset(coco(tmp_path, by_cvat, {"bbox": [1, 1, 5, 5]})).split("all")[0].objects == 2
    with pytest.raises(InputError, match="All are crowds"):
        read_dataset(coco(tmp_path, crowd, names=["crowd"]))


def test_a_file_for_the_whole_set_may_repeat_those_of_the_splits(tmp_path):
    write_coco(tmp_path, data := random_set())
    shutil.copy(tmp_path / "annotations/instances_val.json", whole := tmp_path / "annotations/instances_all.json")
    assert contents(tmp_path) == expected(data)
    save(tmp_path / "results.json", '[{"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}]')
    assert notes(tmp_path, "repeated")[0].file == str(whole)
    edit_json(whole, lambda document: document["annotations"].pop())
    with pytest.raises(InputError, match=r"both hold annotations of va3\.png, and they differ"):
        read_dataset(tmp_path)


def test_each_yolo_batch_has_its_own_class_list(tmp_path):
    for batch, names in (("monday", ["bolt", "nut"]), ("tuesday", ["nut", "bolt"])):
        save(tmp_path / batch / "classes.txt", "\n".join(names))
        save(tmp_path / batch / "0.txt", f"{names.index('bolt')} .5 .5 .2 .2")
    dataset = read_dataset(photos(tmp_path, "monday/0.png", "tuesday/0.png"))
    assert [dataset.classes[each.labels[0]] for each in dataset.split("all")] == ["bolt", "bolt"]


def test_yolo_folders_without_labels(tmp_path):
    write_yolo(tmp_path, random_set())
    shutil.rmtree(tmp_path / "labels/test")
    photos(tmp_path, *(f"images/train/night/{i}.png" for i in range(4)))
    found = netwright.inspect(tmp_path)
    assert {name: each["background"] for name, each in found["splits"].items()} == {"train": 4, "val": 0}
    assert notes(tmp_path, "background")[0].file.endswith("night")
    for i in range(4):
        save(tmp_path / f"labels/train/nite/{i}.txt", ROW)
    with pytest.raises(InputError, match=r"night: none of its 4 images.* 4 label file.*nite"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "lists",
    [
        {"obj.data": "train = data/a.txt\nvalid = data/b.txt", "a.txt": "data/obj/f0.png\nf1.png", "b.txt": "f2.png"},
        {"trainingset.txt": "f0\nf1", "validation_list.txt": "C:\\obj\\f2.png"},
        {"train_val_split.yaml": "train: [0, 1]\nval: [2]"},
        {"splits.json": '{"train": ["f0", "f1"], "val": ["obj/f2.png"]}'},
    ],
)
def test_lists_give_splits(tmp_path, lists):
    for name, text in (lists | {f"obj/f{i}.txt": ROW for i in range(3)} | {"obj.names": "leaf"}).items():
        save(tmp_path / name, text)
    found = contents(photos(tmp_path, *(f"obj/f{i}.png" for i in range(3))))
    assert {split: list(images) for split, images in found.items()} == {"train": ["f0", "f1"], "val": ["f2"]}
    assert not notes(tmp_path, "unread")


def test_voc_encodings(tmp_path):
    corners = "<xmin>11</xmin><ymin>9</ymin><xmax>30</xmax><ymax>20</ymax>"
    text = f'<?xml version="1.0" encoding="{{}}"?><annotation><object><name>螺丝</name><bndbox>{corners}</bndbox>'
    file = photos(tmp_path, "a.png") / "a.xml"
    file.write_bytes(f"{text.format('UTF-16')}</object></annotation>".encode("utf-16"))
    assert boxes(tmp_path) == [(*BOX, "螺丝")]
    file.write_bytes(f"{text.format('GB2312')}</object></annotation>".encode("gb2312"))
    with pytest.raises(InputError, match=r"a\.xml.*Save it as UTF-8"):
        read_dataset(tmp_path)


def test_a_second_folder_of_the_same_photos_is_left_out(tmp_path):
    write_voc(tmp_path / "one", data := random_set(counts=[("train", 8)]))
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for image in tmp_path.glob("two/*/*.png"):
        Image.open(image).save(image, compress_level=0)
    assert len(read_dataset(tmp_path).split("all")) == len(data["train"])


def test_heic_photos_are_read_upright_and_stubs_are_counted(tmp_path):
    pixels = np.asarray(read_image(HEIC))
    assert pixels.shape == (48, 32, 3)
    assert (pixels[4, -4, 0] > 200, pixels[4, 4, 0] < 50) == (True, True)
    photos(tmp_path, *(f"{name}/{i}.jpg" for name in ("apple", "pear") for i in range(3)))
    shutil.copy(HEIC, tmp_path / "pear/IMG_1.HEIC")
    assert [each.size for each in read_dataset(tmp_path).split("all")].count((32, 48)) == 1
    for i in range(5):
        (tmp_path / f"apple/{i}.HEIC").write_bytes(HEIC.read_bytes()[:60])
    with pytest.raises(InputError, match=r"5 of the 12 .* unreadable.*HEIC"):
        read_dataset(tmp_path)


def test_many_jpegs_read_as_a_few_do(tmp_path, monkeypatch):
    photos(tmp_path, *(f"{name}/{i}.jpg" for name in "ab" for i in range(6)))
    Image.new("RGB", (20, 30)).save(tmp_path / "a/1.jpg")
    (tmp_path / "a/2.jpg").write_bytes((tmp_path / "a/2.jpg").read_bytes()[:-500])
    few, opened, probe = read_dataset(tmp_path), [], probing.probe
    monkeypatch.setattr("netwright.data.skimming._MANY", 1)
    monkeypatch.setattr(probing, "probe", lambda path, *rest: opened.append(path.name) or probe(path, *rest))
    many = read_dataset(tmp_path)
    assert opened == ["0.jpg", "1.jpg", "2.jpg"]
    assert many.notes == few.notes and few.notes[0].kind == "truncated"
    assert [(s.size, s.digest) for s in many.split("all")] == [(s.size, s.digest) for s in few.split("all")]
    weight = torch.ones(1, requires_grad=True)
    (3 * weight).backward()  # which torch refuses once a subinterpreter has run
    assert weight.grad == 3


def test_a_flat_validation_folder_is_labelled_from_its_list(tmp_path):
    photos(tmp_path, "train/a/images/0.png", "train/b/images/1.png", "val/images/2.png", "test/images/3.png")
    save(tmp_path / "val/val_annotations.txt", "2.png\tb\t0\t0\t31\t31\n")
    dataset = read_dataset(tmp_path)
    assert [(each.path.stem, dataset.classes[each.labels[0]]) for each in dataset.split("val")] == [("2", "b")]
    assert notes(tmp_path, "unlabelled")[0].file.endswith("3.png")


@pytest.mark.parametrize(
    "files",
    [
        {"truth/0.mat": "", "truth/1.mat": ""},
        {"north/0.png.json": '{"objects": []}'},
        {"export.json": '{"frames": [{"bbox": [1, 2, 3, 4]}]}'},
        {"gt.txt": "0.png 10 8 30 20\n"},
        {"findings.csv": "file,diagnosis,age\n0.png,benign,60\n"},
    ],
)
def test_unread_annotations_keep_folders_from_being_classes(tmp_path, files):
    for name, text in files.items():
        save(photos(tmp_path, "north/0.png", "south/1.png") / name, text)
    with pytest.raises(InputError, match=rf"look like annotations.*{next(iter(files))}.*--task classify"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, task="classify").classes == ("north", "south")


def test_no_labels_says_what_was_found_and_expected(tmp_path):
    save(photos(tmp_path, "images/0.png") / "truth/0.txt", "466 441 493 470 3")
    assert "1 .txt file(s)" in (message := refusal("inspect", tmp_path))
    assert "begins '466 441 493 470 3'; they should be YOLO's rows" in message
    write_voc(tmp_path, random_set())
    assert "no labels for segmenters. It holds voc data" in refusal("inspect", tmp_path, "--task", "segment")


@pytest.mark.parametrize("write", (WRITERS | TOOLS).values(), ids=WRITERS | TOOLS)
def test_every_file_is_used_or_has_a_note(tmp_path, write):
    write(tmp_path, random_set())
    assert {note.kind for note in read_dataset(tmp_path).notes} <= {"small-validation", "task"}
    extras = {"spare/x.png": "unlabelled", "x.mat": "unread", "x.CR2": "unreadable", "x.zip": "archive"}
    for name in (*extras, "README.md", "train.py"):
        save(tmp_path / name, "")
    found = {Path(note.file): note.kind for note in read_dataset(tmp_path).notes}
    assert found.items() >= {(tmp_path / name, kind) for name, kind in extras.items()}
    assert "has 2 file(s)" in notes(tmp_path, "other-file")[0].message


def test_identities_may_have_like_names(tmp_path):
    photos(tmp_path, *(f"{name}/0.png" for name in ("train/Robert", "train/Eve", "val/Roberts", "val/Bo", "val/Cy")))
    assert read_dataset(tmp_path).task == "embed"


def test_far_corners_in_place_of_sizes_are_refused(tmp_path):
    with pytest.raises(InputError, match="4 of the data set's 5 boxes reach far outside"):
        read_dataset(coco(tmp_path, *({"bbox": [x, 20, x + 9, 27]} for x in (5, 32, 36, 40, 44))))


@pytest.mark.parametrize("name", ["Cats", "animals/cat", "cat/indoors"])
def test_a_class_that_is_filed_otherwise_in_training_is_refused(tmp_path, name):
    photos(tmp_path, f"train/{name}/0.png", "train/dog/1.png", "val/cat/2.png", "val/dog/3.png")
    if name == "cat/indoors":
        assert read_dataset(tmp_path).classes == ("cat", "dog")
    else:
        assert f"'cat' in val and {name!r} in training" in refusal("inspect", tmp_path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda d: photos(d, "train/a/0.png", "train/b/1.png", "val/a/2.png", "val/c/3.png"), "training lacks: c"),
        (lambda d: masked(d, block(*BOX, 255), classes_txt="0 sound\n1 dent\n2 crack"), "255 count as unlabelled"),
    ],
)
def test_a_set_that_cannot_be_learnt_is_refused_before_the_budget_is_spent(tmp_path, write, cause):
    found = netwright.inspect(write(tmp_path / "data"))
    assert (cause in found["problem"], found["next"]) == (True, None)
    assert cause in refusal("search", tmp_path / "data", "--out", tmp_path / "run")


@pytest.mark.parametrize(
    "mask",
    [
        np.dstack([np.zeros((48, 64, 3), np.uint8), block(*BOX, 255)]),
        block(*BOX)[::2, ::2],
        block(*BOX).repeat(3, 0).repeat(3, 1),
    ],
)
def test_masks_in_alpha_or_at_another_scale(tmp_path, mask):
    assert first_mask(masked(tmp_path, mask)) == (("background", "foreground"), block(*BOX).tolist())


def test_grey_levels_are_classes_and_a_rim_is_none(tmp_path):
    assert first_mask(masked(tmp_path, block(*BOX, 128) + block(40, 30, 50, 40, 255)))[0] == ("0", "128", "255")
    smooth = Image.fromarray(block(*BOX, 2)[::2, ::2]).resize((64, 48), Image.Resampling.BILINEAR)
    with pytest.raises(InputError, match=r"value 1 only as a thin rim.*smoothed"):
        read_dataset(masked(tmp_path, np.asarray(smooth)))


@pytest.mark.parametrize(
    "table",
    [
        {"meta_json": {"classes": [{"title": "dent 2", "color": "#C81E3C", "id": 6471}]}},
        {"palette_json": {"background": [0, 0, 0], "dent 2": "rgb(200, 30, 60)"}},
        {"classes_json": [{"name": "background", "color": [0, 0, 0]}, {"name": "dent 2", "color": [200, 30, 60]}]},
    ],
)
def test_colour_tables_in_json(tmp_path, table):
    masked(tmp_path, block(*BOX)[..., None] * np.array([200, 30, 60], np.uint8), **table)
    assert first_mask(tmp_path) == (("background", "dent 2"), block(*BOX).tolist())
    assert not notes(tmp_path, "unread")


def test_yolo_s_mask_folders(tmp_path):
    masked(tmp_path, block(*BOX), data_yaml="train: images\nmasks_dir: masks\nnames: {0: road, 1: pothole}")
    assert first_mask(tmp_path) == first_mask(tmp_path / "data.yaml") == (("road", "pothole"), block(*BOX).tolist())


def test_masks_beside_their_images_under_class_folders(tmp_path):
    names = [f"{kind}/Imgs/{i}" for kind in ("crack", "dent") for i in range(3)]
    for name in names:
        save(tmp_path / f"{name}.png", block(*BOX, 255))
    assert first_mask(photos(tmp_path, *(f"{name}.jpg" for name in names)))[1] == block(*BOX).tolist()


def test_of_two_kinds_of_mask_the_richer_is_read(tmp_path):
    masked(tmp_path, block(*BOX))
    for i in range(5):
        save(tmp_path / f"annotations/{i}.png", block(*BOX) + block(40, 30, 50, 40, 2))
    assert len(netwright.inspect(tmp_path)["classes"]) == 3
    assert len(netwright.inspect(tmp_path, mask_folder="masks")["classes"]) == 2


def test_sound_parts_need_no_masks(tmp_path):
    photos(tmp_path, *(f"{place}/{i}.png" for place in ("train/good", "test/good", "test/cut") for i in range(4)))
    for i in range(4):
        save(tmp_path / f"ground_truth/cut/{i}_mask.png", block(*BOX, 255))
    dataset = read_dataset(tmp_path)
    assert {(each.path.parent.name, int(each.mask.read().sum())) for each in dataset.split("all")} == {
        ("good", 0),
        ("cut", 240),
    }
    assert netwright.inspect(tmp_path)["problem"] is None
    assert sorted(each.path.parent.name for each in dataset.split("test")) == ["cut"] * 2 + ["good"] * 4


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_an_archive_reads_as_its_folder(tmp_path, kind):
    write_yolo(tmp_path / "export/set", data := random_set())
    save(tmp_path / "export/set/spare.mat", "")
    archive = Path(shutil.make_archive(tmp_path / "export", kind, tmp_path / "export"))
    assert contents(archive) == expected(data)
    assert notes(archive, "unread")[0].file == f"{archive}/spare.mat"
    archive.write_bytes(archive.read_bytes()[:3000])
    assert f"{archive} cannot be unpacked" in refusal("inspect", archive)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "../escaped.png"}, "outside its folder"),
        ({"name": "a\\..\\..\\escaped.png"}, "outside its folder"),
        ({"name": "{}/escaped.png"}, "outside its folder"),
        ({"name": "a.png", "type": tarfile.SYMTYPE, "linkname": "../secret"}, "outside its folder"),
        ({"name": "a.png", "size": 2 << 30}, "past its limit of 1 GB"),
    ],
)
def test_hostile_archives_are_refused(tmp_path, monkeypatch, fields, cause):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    member = tarfile.TarInfo()
    for name, value in fields.items():
        setattr(member, name, value.format(tmp_path) if name == "name" else value)
    (tmp_path / "a.tar").write_bytes(member.tobuf() + bytes(1024))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member.name, "x")
        archive.infolist()[0].file_size = member.size or 1
    for name in ("a.tar", "a.zip")[: 1 + member.isfile()]:
        assert cause in refusal("inspect", tmp_path / name)
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["a.tar", "a.zip", "temporary"]


def test_several_sets_are_merged_by_class_name(tmp_path):
    first, second = random_set(), random_set(1, [("train", 10)])
    write_coco(tmp_path / "a", first)
    write_yolo(tmp_path / "b", {"train": {f"b{stem}": each for stem, each in second["train"].items()}})
    edit(tmp_path / "b/data.yaml", lambda text: text.replace("[ant, bee, cat]", "[Cat, dog, ant]"))
    found, renamed = contents([tmp_path / "a", tmp_path / "b"]), {"ant": "cat", "bee": "dog", "cat": "ant"}
    assert [len(found[split]) for split in ("train", "val", "test")] == [16, 6, 4]
    for stem, own in expected(second)["train"].items():
        assert (found["train"] | found["val"])[f"b{stem}"] == sorted((*box[:4], renamed[box[4]]) for box in own)


def test_merged_masks_keep_their_classes_and_sources_may_be_splits(tmp_path):
    masked(tmp_path / "train", block(*BOX), classes_txt="sound\ndent")
    masked(tmp_path / "val", block(*BOX), 7, classes_txt="crack\nsound")
    dataset = read_dataset([tmp_path / "train", tmp_path / "val"])
    assert (dataset.classes, len(dataset.split("val"))) == (("sound", "dent", "crack"), 7)
    assert np.array_equal(dataset.split("val")[0].mask.read(), 2 - block(*BOX, 2))


def test_a_run_on_an_archive_and_a_folder_resumes_and_keeps_no_path(tmp_path):
    write_patterns(tmp_path / "a", dict.fromkeys(("train", "val"), "ab"), 4)
    write_patterns(tmp_path / "b", {"": "cd"}, 6)
    data = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a"), tmp_path / "b"
    arch, run, said = write_tiny_classifier(tmp_path / "tiny.json"), tmp_path / "run", []

    def stop(progress):
        if progress.stage == "setup":
            said.append(progress.message)
            raise KeyboardInterrupt

    with pytest.raises(netwright.Interrupted):
        netwright.train(data, arch=arch, out=run, pretrained=False, progress=stop)
    assert tempfile.gettempdir().encode() not in (run / "run.sqlite").read_bytes()
    for moved in (None, [tmp_path / "a", shutil.copytree(data[1], tmp_path / "c")]):
        with pytest.raises(netwright.Interrupted):
            netwright.resume(run, data=moved, progress=stop)
    assert said == ["read folders data: 18 train, 10 val images; 4 class(es)"] * 3


def test_inspect_describes_the_data_and_gives_a_command_that_reads_it(tmp_path):
    data = random_set()
    data["train"]["tr0"] = data["train"]["tr0"][0], []
    data["val"]["va0"] = data["train"]["tr1"][0] // 2 * 2, [(0, 0, 40, 40, 0)]
    write_coco(root := tmp_path / "my data", data)
    found = netwright.inspect(root, format="coco")
    train, val = found["splits"]["train"], found["splits"]["val"]
    assert (train["background"], train["near_duplicates"], val["near_duplicates"]) == (1, 0, 0.25)
    assert val["object_sizes"] == {"small": val["objects"] - 1, "medium": 1, "large": 0}
    assert shlex.split(found["next"])[:4] == ["netwright", "search", str(root), "--format=coco"]
    assert found["next"] in cli("inspect", root, "--format", "coco").stdout


def test_captions_in_any_script_can_be_told_apart(monkeypatch):
    def drawn(text):
        text, font = lettering.lettered(text, 14)
        return bytes(font.getmask(text))

    assert len({drawn(name) for name in ("rød", "räd", "болт", "винт", "螺丝", "螺母")}) == 6
    monkeypatch.setattr(lettering, "_covering", lambda _: None)
    assert lettering.lettered.__wrapped__("болт 螺丝", 14)[0] == "bolt LuoSi"
