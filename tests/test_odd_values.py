"""One odd value must not set the rule for a whole set, and no guess may be made in silence."""

import numpy as np
import pytest
from PIL import Image
from writers import contents, edit, expected, random_set, save, write_voc

import netwright
from netwright.data.reading import read_dataset


@pytest.mark.parametrize(
    ("dtype", "top", "odd"), [("f4", 1, -9999), ("f4", 1, 3e38), ("f4", 1, np.nan), ("f4", 1, 500), ("u2", 1023, 65535)]
)
def test_one_odd_pixel_changes_no_other(tmp_path, dtype, top, odd):
    images = (top * np.random.default_rng(0).random((6, 24, 32))).astype(dtype)
    for name in ("clean", "odd"):
        for i, pixels in enumerate(images):
            save(tmp_path / name / "ab"[i % 2] / f"{i}.tif", pixels)
        images[0, 0, 0] = odd
    clean, other = (read_dataset(tmp_path / name) for name in ("clean", "odd"))
    assert other.pixel_range == clean.pixel_range == (0, top)
    for a, b in zip(clean.split("all"), other.split("all"), strict=True):
        np.testing.assert_array_equal(*(np.asarray(each.read((0, top)))[1:] for each in (a, b)))


def test_one_voc_corner_at_zero_moves_no_other_box(tmp_path):
    write_voc(tmp_path, data := random_set())
    edit(tmp_path / "Annotations/tr0.xml", lambda text: text.replace("<xmin>", "<xmin>0</xmin><was>", 1))
    edit(tmp_path / "Annotations/tr0.xml", lambda text: text.replace("</xmin><ymin>", "</was><ymin>", 1))
    found, wanted = contents(tmp_path), expected(data)
    assert found["train"].pop("tr0") != wanted["train"].pop("tr0")
    assert found == wanted


def write_table(root, header, row):
    rng = np.random.default_rng(0)
    for i in range(24):
        save(root / f"{i}.png", rng.integers(256, size=(8, 8), dtype=np.uint8))
    save(root / "labels.csv", "\n".join([header, *(f"{i}.png,{row(i)}" for i in range(24))]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,name,species", lambda i: f"pet {i},{'ab'[i % 2]}"),
        ("file,subject,species", lambda i: f"{i // 4},{'ab'[i % 2]}"),
        ("file,category,label_name", lambda i: f"{i % 3},{'ab'[i % 2]}"),
    ],
)
def test_a_doubtful_label_column_is_asked_for(tmp_path, header, row):
    write_table(tmp_path, header, row)
    with pytest.raises(netwright.InputError, match="--label-column"):
        netwright.inspect(tmp_path)
    found = netwright.inspect(tmp_path, label_column=header.rpartition(",")[2])
    assert (found["task"], found["classes"]) == ("classify", ["a", "b"])


def test_a_class_s_number_beside_its_name_is_no_doubt(tmp_path):
    write_table(tmp_path, "file,class_id,label", lambda i: f"{i % 2},{'ab'[i % 2]}")
    assert netwright.inspect(tmp_path)["classes"] == ["a", "b"]


@pytest.mark.parametrize("table", ["1 sky\n2 road\n3 car\n", "sky\nroad\ncar\n"])
def test_a_class_table_may_count_from_one(tmp_path, table):
    mask = np.repeat(np.uint8([1, 2, 2, 3, 3, 3]), 40).reshape(12, 20)
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(5, 12, 20), dtype=np.uint8)):
        save(tmp_path / f"images/{i}.png", pixels)
        save(tmp_path / f"masks/{i}.png", mask)
    save(tmp_path / "classes.txt", table)
    dataset = read_dataset(tmp_path)
    names = np.array(dataset.classes)[dataset.split("train")[0].mask.read()]
    assert [names[row, 0] for row in (0, 2, 6)] == ["sky", "road", "car"]


def test_a_declared_no_data_value_does_not_set_the_range(tmp_path):
    for i in range(5):
        pixels = np.random.default_rng(i).random((48, 64), np.float32)
        pixels[-9:, -9:] = -9999
        save(tmp_path / f"masks/{i}.png", (pixels > 0.5).astype(np.uint8))
        Image.fromarray(pixels).save(tmp_path / f"{i}.tif", tiffinfo={42113: "-9999"})
    dataset = read_dataset(tmp_path)
    assert tuple(dataset.pixel_range) == (0, 1)
    assert np.asarray(dataset.split("train")[0].read(dataset.pixel_range)).std() > 60


def test_an_animation_among_the_photos_is_skipped(tmp_path):
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)):
        save(tmp_path / "ab"[i % 2] / f"{i}.png", pixels)
    Image.new("L", (8, 8)).save(tmp_path / "a/moving.gif", append_images=[Image.new("L", (8, 8), 200)], save_all=True)
    dataset = read_dataset(tmp_path)
    assert len(dataset.split("all")) == 12
    assert any(note.file.endswith("moving.gif") for note in dataset.notes)
