"""Class folders, CSV files, NPZ arrays and pair lists, as people save them."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image
from writers import write_patterns

import netwright
from netwright.core.images import from_array
from netwright.data.reading import read_dataset

COUNTER = itertools.count()


def lay(root, *folders, each=3):
    """Distinct images in each folder."""
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for i in range(1, each + 1):
            pixels = np.random.default_rng(next(COUNTER)).integers(255, size=(8, 10, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{(root / folder).name}_{i:04}.png")
    return root


def classes_by_split(dataset):
    return {name: sorted({dataset.classes[s.labels[0]] for s in samples}) for name, samples in dataset.splits.items()}


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{name}",
        "{name}/{split}",
        "archive/images/{split}/{name}",
        "seg_{split}/seg_{split}/{name}",
        "{split}/{name}/batch 1",
        "{split}/{name}/images",
        "{split}/{name}/from {split}-camera",
    ],
)
def test_layouts_of_class_folders(tmp_path, pattern):
    names = ["bullet train", "café", "ship", "test tube", "truck"]
    lay(
        tmp_path, *(pattern.format(split=split, name=name) for split in ("Training", "valid", "test") for name in names)
    )
    lay(tmp_path, ".hidden/x", "__MACOSX/train/ship")
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.format) == ("classify", "folders")
    assert classes_by_split(dataset) == dict.fromkeys(("train", "val", "test"), names)


def test_a_class_may_be_called_train_and_a_split_is_made(tmp_path):
    dataset = read_dataset(lay(tmp_path, "ship", "train", each=10))
    assert dataset.classes == ("ship", "train")
    assert {name: len(samples) for name, samples in dataset.splits.items()} == {"train": 16, "val": 4}


def test_saved_predictions_are_not_taken_for_labels(tmp_path):
    (lay(tmp_path, "cat", "dog") / "answers.csv").write_text("image,label,score\ncat/cat_0001.png,dog,0.6\n")
    assert read_dataset(tmp_path).format == "folders"


def test_missing_and_extra_classes_shift_no_label(tmp_path):
    lay(tmp_path, "train/2", "train/10", "train/7", "val/10", "val/3", "test")
    (tmp_path / "train" / "0").mkdir()
    dataset = read_dataset(tmp_path)
    assert dataset.class_ids == (2, 3, 7, 10)
    assert classes_by_split(dataset) == {"train": ["10", "2", "7"], "val": ["10", "3"]}
    assert {"class", "unlabelled"} <= {note.kind for note in dataset.notes}


def test_nested_classes_and_disjoint_splits(tmp_path):
    lay(tmp_path, "train/greek/a", "train/greek/b", "train/latin/a", "val/runic/a", "val/runic/b")
    lay(tmp_path, "val/runic/c", each=1)
    dataset = read_dataset(tmp_path)
    assert (dataset.task, classes_by_split(dataset)["train"]) == ("embed", ["greek/a", "greek/b", "latin/a"])
    assert {"nested", "single-image"} <= {note.kind for note in dataset.notes}
    assert read_dataset(tmp_path, class_depth=1).classes == ("greek", "latin", "runic")


def test_embedding_validates_on_unseen_identities(tmp_path):
    lay(tmp_path, *(f"person {i}" for i in range(12)))
    found = classes_by_split(read_dataset(tmp_path, task="embed"))
    assert (len(found["val"]), len(set(found["train"]) - set(found["val"]))) == (2, 10)


def test_unlabelled_detection_data_is_not_taken_for_classes(tmp_path):
    with pytest.raises(netwright.InputError, match="has no labels"):
        read_dataset(lay(tmp_path, "images/train", "images/val"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label\n", "pics/{file},{label}\n"),
        ("\ufeff\r\nClass;File Name\r\n", '"{label}";"pics\\{file}"\r\n\r\n'),
        ("", "{file}\t{label}\n"),
        ("path,label\r", "{file},{label}\r"),
        (",id,label,note\n", "0,{stem},{label},\n"),
        ("image,label,split\n", "/elsewhere/pics/{file},{label},train\n"),
    ],
)
def test_csv_files(tmp_path, header, row):
    files = sorted(lay(tmp_path, "pics", each=10).rglob("*.png"))
    labels = {file.name: ["a, b", "é"][i % 2] if '"' in row else "ab"[i % 2] for i, file in enumerate(files)}
    text = header + "".join(row.format(file=f.name, stem=f.stem, label=labels[f.name]) for f in files)
    (tmp_path / "labels.csv").write_bytes(text.encode())
    (tmp_path / "sample_submission.csv").write_text("id,label\nx,0\n")
    for path in (tmp_path, tmp_path / "labels.csv"):
        dataset = read_dataset(path)
        assert {s.path.name: dataset.classes[s.labels[0]] for s in dataset.split("all")} == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\npics_0001.png,a\npics_0001.png,b\n", "both 'a' and 'b'"),
        ("path,label\npics_0001.png,a,b\n", "line 2: found 3 columns"),
        ("path,label,split\npics_0001.png,a,spare\n", "line 2: the split 'spare'"),
        ("path,label\nx.png,a\ny.png,b\n", "missing or unreadable"),
    ],
)
def test_bad_csv_files(tmp_path, text, cause):
    (lay(tmp_path, "pics") / "labels.csv").write_text(text)
    with pytest.raises(netwright.InputError, match=cause):
        read_dataset(tmp_path)


X, Y = np.random.default_rng(0).integers(256, size=(12, 9, 8), dtype=np.uint8), np.arange(12) % 3


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": X[:9], "y_train": Y[:9], "x_val": X[9:], "y_val": Y[9:]},
        {"train_images": X[:9, ..., None], "train_labels": Y[:9, None], "val_images": X[9:], "val_labels": Y[9:] * 1.0},
        {
            "X_train": X[:9, None] / 255,
            "Y_train": np.eye(3)[Y[:9]],
            "X_valid": X[9:] / 255,
            "Y_valid": Y[9:].astype("S"),
        },
        {
            "x_train": X[:9].astype(np.uint16) * 257,
            "y_train": Y[:9],
            "x_val": X[9:].astype(np.uint16) * 257,
            "y_val": Y[9:],
        },
    ],
)
def test_npz_files(tmp_path, arrays):
    np.savez(tmp_path / "set.npz", **arrays)
    dataset = read_dataset(tmp_path)
    assert (dataset.task, dataset.classes, len(dataset.split("val"))) == ("classify", ("0", "1", "2"), 3)
    assert [s.labels[0] for s in dataset.split("all")] == Y.tolist()
    np.testing.assert_array_equal(
        [np.asarray(from_array(s.array, dataset.pixel_range))[..., 0] for s in dataset.split("all")], X
    )


def saved(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(x=X, y=Y.astype(object)), "plain numbers and text"),
        (saved(x=X, y=Y)[:-40], "plain numbers and text"),
        (saved(x=X, y=Y[:5]), "12 images, but y has 5"),
        (saved(x=X.reshape(12, -1), y=Y), "should be numbers of the shape"),
        (saved(x=X, y=Y / 2), "whole numbers"),
        (saved(x=X, y=Y, class_names=["a", "b"]), "has the label 2"),
        (saved(a=X, b=Y), "It holds: a, b"),
    ],
    ids=range(7),
)
def test_bad_npz_files(tmp_path, content, cause):
    (tmp_path / "set.npz").write_bytes(content)
    with pytest.raises(netwright.InputError, match=cause):
        read_dataset(tmp_path / "set.npz")


@pytest.mark.parametrize(
    "text",
    [
        "1\t2\np0\t1\t3\np1\t1\t2\np0\t2\tp1\t3\n",
        "\ufeffp0 1 3\r\n\r\np1 1 2\r\np0 2 p1 3\r\n",
        "p0/p0_0001.png p0/p0_0003.png 1\np1/p1_0001.png p1/p1_0002.png 1\np0/p0_0002.png p1/p1_0003.png 0\n",
    ],
)
def test_a_pair_list_keeps_its_people_out_of_training(tmp_path, text):
    lay(tmp_path, *(f"lfw/p{i}" for i in range(8)))
    (tmp_path / "pairs.txt").write_bytes(text.encode())
    (tmp_path / "pairsDevTrain.txt").write_text("1\np5 1 2\n")
    for path in (tmp_path, tmp_path / "pairs.txt"):
        dataset = read_dataset(path)
        assert (dataset.task, classes_by_split(dataset)["test"]) == ("embed", ["p0", "p1"])
        assert [(a.path.stem, b.path.stem, same) for a, b, same in dataset.pairs["test"]] == [
            ("p0_0001", "p0_0003", True), ("p1_0001", "p1_0002", True), ("p0_0002", "p1_0003", False),
        ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p0 1 2\np0 1 p9 1\n", "line 2: 0 images fit p9 1"),
        ("p0 1 2\nwhat\n", "line 2: expected"),
        ("p0 1 2\n", "both pairs"),
    ],
)
def test_bad_pair_lists(tmp_path, text, cause):
    (lay(tmp_path, "p0", "p1") / "pairs.txt").write_text(text)
    with pytest.raises(netwright.InputError, match=cause):
        read_dataset(tmp_path)


def test_a_person_called_ann_is_no_folder_of_masks(tmp_path):
    write_patterns(tmp_path, {"": ["Ann", "Bo", "Cy"]}, 6)
    assert read_dataset(tmp_path).classes == ("Ann", "Bo", "Cy")
