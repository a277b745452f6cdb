"""Tells masks from images by their folders and names, or else by their looks, and pairs them. A pair's paths are the
same once words such as "images" and "masks" are taken out of both."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.images import UnreadableImageError
from netwright.data.masks.files import survey
from netwright.data.readers.tree import Tree, fold, split_named, two_images

_MASK = (
    r"masks?|label(?:train)?ids|labels?|annot(?:ations?|s)?|anns?|gt(?:fine|coarse)?|ground.?truths?|targets?|trimaps?"
    r"|segmentation(?:class(?:png)?|s)?|segs?|semantic"
)
_IMAGE = r"images?|imgs?|jpegimages|leftimg8bit|rgb|photos?|frames?|inputs?|sat|raw|originals?|dir"
_GLUED = r"(?:(?<![a-z])|(?<=train)|(?<=val)|(?<=valid)|(?<=test))"  # as in "trainannot"
_MASK_WORD, _IMAGE_WORD = (re.compile(rf"{_GLUED}(?:{words})(?![a-z])") for words in (_MASK, _IMAGE))
_MASK_ENDING = re.compile(r"[_.-](?:l|lab|m)$")
_DIGITS = re.compile(r"\d+")
_NOT_CLASSES = re.compile(
    r"segmentationobject|segmentationclass(?:vis|aug)|_gt(?:fine|coarse)_(?:color|instanceids)|visuali[sz]ation|_viz\."
    r"|_inst_label"
)
_FLAT_VALUES, _FLAT_SHARE = 8, 0.9  # so few values cover so much of a mask, and of no photograph
_SURVEYED = 5  # files


def may_have_masks(tree: Tree) -> bool:
    """It is quick to tell."""
    root = len(str(tree.root)) if tree.root.parts else 0
    paths = {str(file)[root:].rpartition(".")[0] for file in tree.images}
    shapes = {fold(_DIGITS.sub("0", path)) for path in paths}
    return len(paths) < len(tree.images) or any(_MASK_WORD.search(s) or _MASK_ENDING.search(s) for s in shapes)


def sorted_out(tree: Tree) -> tuple[list[Path], list[Path]]:
    """Images and masks. The innermost folder that tells decides, unless a file is named as another's mask."""
    files = [file for file in tree.images if not _NOT_CLASSES.search(fold(str(file.relative_to(tree.root))))]
    names = {fold(file.name) for file in files}
    files = [file for file in files if not _has_better_twin(fold(file.name), names)]
    in_masks, folders = {}, {file.parent for file in files}
    # "Ann" is also a name, so it stands for annotations only beside a folder that is named for images.
    names_images = any(_IMAGE_WORD.search(fold(str(each.relative_to(tree.root)))) for each in folders)
    for folder in folders:
        parts = map(fold, reversed(folder.relative_to(tree.root).parts))
        telling = next((part for part in parts if _MASK_WORD.search(part) or _IMAGE_WORD.search(part)), "")
        in_masks[folder] = bool(_MASK_WORD.search(telling)) and (telling != "ann" or names_images)

    def marked(file: Path) -> bool:
        return bool(_MASK_WORD.search(fold(file.stem)) or _MASK_ENDING.search(fold(file.stem)))

    plain = {(file.parent, stem(file)) for file in files if not marked(file)}
    masks = {file for file in files if in_masks[file.parent] or (marked(file) and (file.parent, stem(file)) in plain)}
    masks = masks or _flat_namesakes(files)
    return [file for file in files if file not in masks], [file for file in files if file in masks]


def _flat_namesakes(files: list[Path]) -> set[Path]:
    """Where most of a folder's files come in twos, such as 1.jpg and 1.png, the kind that has a few flat values."""
    folders: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folders[file.parent][file.stem].append(file)
    masks = set()
    for by_stem in folders.values():
        twos = [sorted(each, key=lambda file: file.suffix.lower()) for each in by_stem.values() if len(each) == 2]
        if len(twos) > 1 and 2 * len(twos) > len(by_stem):
            flat = [all(_is_flat(each[side]) for each in twos[:_SURVEYED]) for side in (0, 1)]
            masks |= {each[flat[1]] for each in twos if flat[0] != flat[1]}
    return masks


def _is_flat(file: Path) -> bool:
    counts = sorted(_counts(file).values(), reverse=True)
    return sum(counts[:_FLAT_VALUES]) > _FLAT_SHARE * sum(counts)


def _counts(file: Path) -> dict[int, int]:
    try:
        return survey(file).counts
    except UnreadableImageError:
        return {}


def richest_folders(tree: Tree, images: list[Path], masks: list[Path]) -> list[Path]:
    """Where images have masks in several folders, such as annotations/ and masks/, those with clearly more values."""
    kinds = defaultdict(list)
    for mask in masks:
        words = [word for part in mask.parent.relative_to(tree.root).parts for word in _MASK_WORD.findall(fold(part))]
        kinds[tuple(words)].append(mask)
    if len(kinds) < 2 or len(masks) <= len(images):
        return masks
    if not set.intersection(*({stem(mask) for mask in own} for own in kinds.values())):
        return masks
    values = {kind: len({value for mask in own[:_SURVEYED] for value in _counts(mask)}) for kind, own in kinds.items()}
    second, first = sorted(values, key=values.__getitem__)[-2:]
    return kinds[first] if values[second] < values[first] <= 256 else masks


def _has_better_twin(name: str, names: set[str]) -> bool:
    """Cityscapes has several masks for an image."""
    twins = name.replace("_labeltrainids", "_labelids"), name.replace("_gtcoarse_", "_gtfine_")
    return any(twin != name and twin in names for twin in twins)


def _words(name: str) -> tuple[str, ...]:
    return tuple(filter(None, re.split(r"[\s_.-]+", _IMAGE_WORD.sub(" ", _MASK_WORD.sub(" ", name)))))


def stem(file: Path, *, ending: bool = True) -> tuple[str, ...]:
    return _words(_MASK_ENDING.sub("", fold(file.stem)) if ending else fold(file.stem))


def pair(tree: Tree, images: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """By folder and name first, and then whatever split the folders name. Those left over pair by name within a split,
    and then wherever one side has none."""
    parents = {file.parent for file in (*images, *masks)}
    splits = {parent: tree.split_of(parent) for parent in parents}
    words = {
        parent: [w for part in parent.relative_to(tree.root).parts for w in _words(fold(part))] for parent in parents
    }
    folders = {parent: tuple(split_named(word) or word for word in words[parent]) for parent in parents}
    names: list[Callable[[Path], Hashable]] = [
        lambda file: fold(file.stem),
        lambda file: stem(file, ending=False),
        stem,
    ]
    unsplit = {parent: tuple(word for word in words[parent] if not split_named(word)) for parent in parents}
    places: list[Callable[[Path], Hashable]] = [folders.get, lambda at: unsplit[at] or at, splits.get, lambda _: None]
    pairs: dict[Path, Path] = {}
    for place in places:
        for name in names:
            groups: dict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
            for side, files in enumerate((images, masks)):
                for file in files:
                    groups[place(file.parent), name(file)][side].append(file)
            for own, others in (group for group in groups.values() if all(group)):
                if len({splits[file.parent] for file in (*own, *others)} - {None}) > 1:
                    continue
                if len(own) > 1:
                    raise two_images(others[0], *own[:2])
                if len(others) > 1:
                    raise InputError(
                        f"{own[0]} matches two masks, {others[0]} and {others[1]}. Remove one, or give --mask-folder."
                    )
                pairs[own[0]] = others[0]
            taken = set(pairs.values())
            images = [each for each in images if each not in pairs]
            masks = [each for each in masks if each not in taken]
    return pairs
