"""NumPy archives of images and labels, such as x_train and y_train."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.core.errors import InputError, is_exhaustion
from netwright.data.dataset import Note
from netwright.data.readers.records import Annotations, Record, class_name, image_classes
from netwright.data.readers.tree import Tree, split_named

EXPECTED = "an NPZ file with x_train and y_train"
_MOST_BYTES = 8 << 30  # unpacked, since the images stay in memory
_ROLES = {"x": "x|images?|imgs?|data|inputs?", "y": "y|labels?|targets?"}
_NAMES = ("class_names", "classes", "label_names")


def find(tree: Tree) -> list[Path]:
    return tree.with_suffix(".npz")


def read(tree: Tree, files: list[Path]) -> Annotations:
    records, notes = [], []
    ids: dict[str, int | str] = {}
    splits = {file: tree.split_of_listing(file) if len(files) > 1 else None for file in files}
    if len(files) > 1 and len(set(splits.values()) - {None}) < len(files):
        raise InputError(
            f"{files[0].parent} has several NPZ files, and their names do not tell the splits apart. "
            "Keep one each with train, val or test in its name, or give them as the data."
        )
    for file, own_split in sorted(splits.items(), key=lambda item: (item[1] != "train", item[1] == "test")):
        arrays = _load(file)
        names = next((_texts(arrays[key].ravel(), file) for key in _NAMES if key in arrays), None)
        if names and len(set(names)) < len(names):
            raise InputError(f"{file}: two classes have the name {max(names, key=names.count)!r}. Rename one.")
        ids |= {name: i for i, name in enumerate(names or ())}
        xs, ys = (_by_split(arrays, pattern, file) for pattern in _ROLES.values())
        if not xs.keys() & ys.keys():
            raise InputError(f"{file} should hold x_train and y_train, or x and y. It holds: {', '.join(arrays)}.")
        for split, key in xs.items():
            if split not in ys:
                notes.append(Note("unlabelled", str(file), f"has no labels for {key}; skipped"))
                continue
            images, labels = _images(arrays[key], f"{file}: {key}"), _labels(arrays[ys[split]], names, file, ys[split])
            if len(images) != len(labels):
                raise InputError(f"{file}: {key} has {len(images)} images, but {ys[split]} has {len(labels)} labels.")
            for i, (image, label) in enumerate(zip(images, labels, strict=True)):
                name = f"{key}[{i:0{len(str(len(labels)))}}]"
                records.append(Record(file / name, file, split or own_split, label=label, array=image))
    return Annotations(records, ids | {k: v for k, v in image_classes(records).items() if k not in ids}, notes)


def _load(file: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > _MOST_BYTES:
            raise InputError(
                f"{file} unpacks to {size >> 30} GB, over the limit of 8. Save its images in class folders."
            )
        with np.load(file, allow_pickle=False) as arrays:
            return {key: array for key in arrays if isinstance(array := arrays[key], np.ndarray)}
    except Exception as error:  # zipfile and NumPy's parser of headers have a dozen kinds between them
        if isinstance(error, InputError) or is_exhaustion(error):
            raise
        raise InputError(f"{file} is not an NPZ file of plain numbers and text: {error}.") from None


def _by_split(arrays: dict[str, NDArray[Any]], pattern: str, file: Path) -> dict[str | None, str]:
    keys: dict[str | None, str] = {}
    for key in arrays:
        words = re.findall("[a-z]+", key.lower())
        fits = re.fullmatch(pattern, "".join(word for word in words if not split_named(word)))
        if fits and (other := keys.setdefault(split_named(key), key)) != key:
            raise InputError(f"{file}: {other} and {key} could both be meant. Keep one.")
    return keys


def _images(array: NDArray[Any], what: str) -> NDArray[Any]:
    """[N, H, W] or [N, H, W, 3 or 4]."""
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4) and array.shape[1] in (1, 3, 4):
        array = array.transpose(0, 2, 3, 1)
    array = array[..., 0] if array.shape[3:] == (1,) else array
    if (
        array.ndim < 3
        or array.shape[3:] not in ((), (3,), (4,))
        or 0 in array.shape[1:]
        or array.dtype.kind not in "buif"
    ):
        raise InputError(
            f"{what} should be numbers of the shape [images, height, width] or [images, height, width, 3], "
            f"not {array.dtype} {list(array.shape)}."
        )
    return array


def _labels(array: NDArray[Any], names: list[str] | None, file: Path, key: str) -> list[str]:
    if array.ndim == 2 and array.shape[1] > 1 and array.dtype.kind in "buif" and ((array != 0).sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{file}: {key} should have one label for each image, not the shape {list(array.shape)}.")
    array = array.ravel()
    if array.dtype.kind in "SU":
        return _texts(array, file)
    if array.dtype.kind not in "buif" or not np.isfinite(array).all() or (array % 1).any():
        raise InputError(f"{file}: {key} should hold whole numbers or names.")
    numbers = array.astype(np.int64).tolist()
    if names and (stray := [each for each in numbers if not 0 <= each < len(names)]):
        raise InputError(f"{file}: {key} has the label {stray[0]}, but the names are for 0 to {len(names) - 1}.")
    return [names[each] if names else str(each) for each in numbers]


def _texts(array: NDArray[Any], file: Path) -> list[str]:
    try:
        return [class_name(each.decode() if isinstance(each, bytes) else str(each)) for each in array.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: the name {error.object!r} is not UTF-8.") from None
