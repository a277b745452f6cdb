"""What holds for every format."""

import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from writers import WRITERS, contents, edit_json, expected, notes, random_set, save, write_coco, write_voc, write_yolo

from netwright import InputError
from netwright.data.reading import read_dataset

every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def text_files(root):
    return sorted(file for file in root.rglob("*") if file.suffix in (".json", ".xml", ".txt", ".csv", ".yaml"))


@every_format
def test_files_as_windows_and_macos_save_them(tmp_path, write):
    data = random_set()
    data["train"]["café 2.v1"] = data["train"].pop("tr0")
    write(tmp_path, data)
    for file in text_files(tmp_path):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    for image in list(tmp_path.rglob("*.png")):
        image.rename(image.with_name(unicodedata.normalize("NFD", image.stem) + ".PNG"))
    for litter in ("__MACOSX", ".backup"):
        write(tmp_path / litter, random_set(1))
    data["train"][unicodedata.normalize("NFD", "café 2.v1")] = data["train"].pop("café 2.v1")
    assert contents(tmp_path) == expected(data)


@every_format
def test_relative_paths(tmp_path, write, monkeypatch):
    write(tmp_path, data := random_set())
    monkeypatch.chdir(tmp_path)
    assert contents(type(tmp_path)(".")) == expected(data)


@every_format
def test_boxes_are_repaired_and_reported(tmp_path, write):
    data = random_set()
    pixels, boxes = data["train"]["tr0"]
    width = pixels.shape[1]
    data["train"]["tr0"] = (
        pixels,
        [*boxes, boxes[0], (width - 10, 5, width + 10, 15, 0), (width + 5, 5, width + 15, 15, 0)],
    )
    write(tmp_path, data)
    data["train"]["tr0"] = pixels, [*boxes, (width - 10, 5, width, 15, 0)]
    assert contents(tmp_path) == expected(data)
    for kind in ("clipped", "dropped", "duplicate-box"):
        (note,) = notes(tmp_path, kind)
        assert "tr0" in note.message


@every_format
def test_one_bad_image_is_skipped_and_many_stop(tmp_path, write):
    write(tmp_path, data := random_set())
    next(tmp_path.rglob("tr3.png")).write_bytes(b"not an image")
    del data["train"]["tr3"]
    assert contents(tmp_path) == expected(data)
    assert notes(tmp_path, "unreadable")[0].file.endswith("tr3.png")
    for image in tmp_path.rglob("tr[0-4].png"):
        image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(InputError, match=r"5 of the 8 train images .*tr0\.png"):
        read_dataset(tmp_path)


@every_format
def test_widespread_bad_boxes_stop(tmp_path, write):
    data = random_set()
    for stem, (pixels, boxes) in data["train"].items():
        data["train"][stem] = (
            pixels,
            [(pixels.shape[1] + 2, y1, pixels.shape[1] + 9, y2, c) for _, y1, _, y2, c in boxes],
        )
    write(tmp_path, data)
    with pytest.raises(InputError, match="another convention"):
        read_dataset(tmp_path)


@every_format
def test_an_image_in_two_splits_leaves_training(tmp_path, write):
    data = random_set()
    data["train"]["copy"] = data["val"]["va1"][0], data["val"]["va1"][1][:1]
    write(tmp_path, data)
    del data["train"]["copy"]
    assert contents(tmp_path) == expected(data)
    assert "va1.png, with conflicting labels" in notes(tmp_path, "duplicate-image")[0].message


@pytest.mark.parametrize("write", [write_coco, write_yolo])
def test_splits_may_reuse_file_names(tmp_path, write):
    data = {split: {str(i): item for i, item in enumerate(images.values())} for split, images in random_set().items()}
    write(tmp_path, data)
    next(tmp_path.rglob("val/1.png")).unlink()  # train/1.png must not stand in for it
    del data["val"]["1"]
    assert contents(tmp_path) == expected(data)


@pytest.mark.parametrize("write", [write_voc, write_yolo])
def test_two_images_for_one_label_file_stop(tmp_path, write):
    write(tmp_path, random_set())
    image = next(tmp_path.rglob("tr1.png"))
    Image.open(image).save(image.with_suffix(".jpg"))
    with pytest.raises(InputError, match=r"tr1\.jpg and .*tr1\.png"):
        read_dataset(tmp_path)


def test_missing_empty_unlabelled_and_mixed_folders(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        read_dataset(tmp_path / "nowhere")
    with pytest.raises(InputError, match="is empty"):
        read_dataset(tmp_path)
    save(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(InputError, match=r"has no labels. It has 1 image.*Expected .*COCO.*VOC.*labels/"):
        read_dataset(tmp_path)
    write_voc(tmp_path / "one", data := random_set())
    write_yolo(tmp_path / "two", data)
    assert contents(tmp_path) == contents(tmp_path, format="yolo") == expected(data)
    write_yolo(tmp_path / "two", other := random_set(1))
    with pytest.raises(InputError, match=r"several formats that differ.*--format"):
        read_dataset(tmp_path)
    assert contents(tmp_path, format="yolo") == expected(other)


def test_a_made_split_is_reproducible_and_keeps_groups_together(tmp_path):
    images = random_set(counts=(("train", 30),))["train"]
    data = {f"p{i // 3}_{i}": item for i, item in enumerate(images.values())}
    data["p9_copy"] = data["p0_0"]
    write_coco(tmp_path / "a", {"train": data})
    found = contents(tmp_path / "a", group_by=r"^(p\d+)_")
    train, val = ({stem.split("_")[0] for stem in found[split]} for split in ("train", "val"))
    assert not train & val
    assert ("p0" in val) == ("p9" in val)
    assert 6 <= len(found["val"]) <= 12
    shutil.move(tmp_path / "a", tmp_path / "b")

    def declare_and_shuffle(document):
        for image in document["images"]:
            image["patient_id"] = image["file_name"].split("_")[0]
        document["images"].reverse()

    edit_json(tmp_path / "b/annotations/instances_train.json", declare_and_shuffle)
    assert contents(tmp_path / "b") == found


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_boxes_follow_exif_rotation(tmp_path, orientation, suffix):
    from netwright.core.images import read_image

    pixels = np.zeros((40, 64, 3), np.uint8)
    pixels[8:16, 8:32] = 255
    write_coco(tmp_path, {"test": {"a": (pixels, [(8, 8, 32, 16, 0)])}})
    (tmp_path / "test/a.png").unlink()
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(tmp_path / f"test/a.{suffix}", exif=exif)
    edit_json(tmp_path / "annotations/instances_test.json", lambda d: d["images"][0].update(file_name=f"a.{suffix}"))
    if orientation > 4:
        with pytest.raises(InputError, match="--label-frame"):
            read_dataset(tmp_path)
    (sample,) = read_dataset(tmp_path, label_frame="stored").split("test")
    upright = read_image(sample.path)
    assert sample.size == upright.size == ((40, 64) if orientation > 4 else (64, 40))
    assert tuple(sample.boxes[0]) == upright.convert("L").point(lambda value: value > 128).getbbox()
    assert read_dataset(tmp_path, label_frame="upright").split("test")[0].boxes.tolist() == [[8, 8, 32, 16]]
