"""Images with mask files. A mask is known by its folder's name or its own, and pairs with the image whose path is the
same once words such as "images" and "masks" are taken out of both."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.files import read_text
from netwright.data.dataset import Note
from netwright.data.readers.records import Annotations, Record
from netwright.data.readers.tree import Tree, fold, split_named, two_images

EXPECTED = "mask images in a folder such as masks/, or named like IMAGE_mask.png"
_MASK = (
    r"masks?|label(?:train)?ids|labels?|annot(?:ations?|s)?|anns?|gt(?:fine|coarse)?|ground.?truths?|targets?|trimaps?"
    r"|segmentation(?:class(?:png)?|s)?|segs?|semantic"
)
_IMAGE = r"images?|imgs?|jpegimages|leftimg8bit|rgb|photos?|frames?|inputs?|sat|raw|originals?|dir"
_GLUED = r"(?:(?<![a-z])|(?<=train)|(?<=val)|(?<=valid)|(?<=test))"  # as in "trainannot"
_MASK_WORD, _IMAGE_WORD = (re.compile(rf"{_GLUED}(?:{words})(?![a-z])") for words in (_MASK, _IMAGE))
_MASK_ENDING = re.compile(r"[_.-](?:l|lab|m)$")
_DIGITS = re.compile(r"\d+")
_NOT_CLASSES = re.compile(r"segmentationobject|segmentationclass(?:vis|aug)|_gt(?:fine|coarse)_(?:color|instanceids)")


def find(tree: Tree) -> list[Path]:
    root = len(str(tree.root)) if tree.root.parts else 0
    files = () if tree.named_file else tree.images
    shapes = {fold(_DIGITS.sub("0", str(file)[root:].rpartition(".")[0])) for file in files}
    if not any(_MASK_WORD.search(shape) or _MASK_ENDING.search(shape) for shape in shapes):  # which is quick to tell
        return []
    images, masks = _sorted_out(tree)
    stems = {_stem(image) for image in images} | {_stem(image, ending=False) for image in images}
    return [mask for mask in masks if _stem(mask) in stems][:1]


def read(tree: Tree, files: list[Path]) -> Annotations:
    images, masks = _sorted_out(tree)
    pairs, notes = _pair(tree, images, masks), []
    listed, labelled = _listed(tree, images), {image.parent for image in pairs}
    has_training_list, records, skipped = "train" in listed.values(), [], defaultdict(list)
    for image in images:
        split = listed.get(image) or tree.split_of(image.parent) or tree.split_of(pairs.get(image, image).parent)
        if has_training_list and image not in listed:
            skipped[image.parent, "unlisted", "in none of the split lists"].append(image)
        elif image in pairs:
            records.append(Record(image, pairs[image], split))
        elif (split not in ("test", "eval") and (image.parent in labelled or split)) or (
            image.parent in labelled and image not in listed
        ):
            like = next((mask for other, mask in pairs.items() if other.parent == image.parent), files[0])
            raise InputError(f"{image} has no mask. One was expected in {like.parent}, named like {like.name}.")
        else:
            skipped[image.parent, "unlabelled", "without masks"].append(image)
    for (folder, kind, why), left in skipped.items():
        notes.append(Note(kind, str(folder), f"has {len(left)} image(s) {why}, such as {left[0].name}; skipped"))
    used = set(pairs.values())
    notes += [
        Note("unreadable", str(mask), "is a mask without an image; skipped") for mask in masks if mask not in used
    ]
    return Annotations(records, {}, notes)


def _sorted_out(tree: Tree) -> tuple[list[Path], list[Path]]:
    """Images and masks. The innermost folder that tells decides, unless a file is named as another's mask."""
    files = [file for file in tree.images if not _NOT_CLASSES.search(fold(str(file.relative_to(tree.root))))]
    names = {fold(file.name) for file in files}
    files = [file for file in files if not _has_better_twin(fold(file.name), names)]
    in_masks = {}
    for folder in {file.parent for file in files}:
        parts = map(fold, reversed(folder.relative_to(tree.root).parts))
        telling = next((part for part in parts if _MASK_WORD.search(part) or _IMAGE_WORD.search(part)), "")
        in_masks[folder] = bool(_MASK_WORD.search(telling))

    def marked(file: Path) -> bool:
        return bool(_MASK_WORD.search(fold(file.stem)) or _MASK_ENDING.search(fold(file.stem)))

    plain = {(file.parent, _stem(file)) for file in files if not marked(file)}
    masks = {file for file in files if in_masks[file.parent] or (marked(file) and (file.parent, _stem(file)) in plain)}
    return [file for file in files if file not in masks], [file for file in files if file in masks]


def _has_better_twin(name: str, names: set[str]) -> bool:
    """Cityscapes has several masks for an image."""
    twins = name.replace("_labeltrainids", "_labelids"), name.replace("_gtcoarse_", "_gtfine_")
    return any(twin != name and twin in names for twin in twins)


def _words(name: str) -> tuple[str, ...]:
    return tuple(filter(None, re.split(r"[\s_.-]+", _IMAGE_WORD.sub(" ", _MASK_WORD.sub(" ", name)))))


def _stem(file: Path, *, ending: bool = True) -> tuple[str, ...]:
    return _words(_MASK_ENDING.sub("", fold(file.stem)) if ending else fold(file.stem))


def _pair(tree: Tree, images: list[Path], masks: list[Path]) -> dict[Path, Path]:
    """By folder and name first. Those left over pair by name within a split, and then wherever one side has none."""
    parents = {file.parent for file in (*images, *masks)}
    splits = {parent: tree.split_of(parent) for parent in parents}
    words = {
        parent: [w for part in parent.relative_to(tree.root).parts for w in _words(fold(part))] for parent in parents
    }
    folders = {parent: tuple(split_named(word) or word for word in words[parent]) for parent in parents}
    names: list[Callable[[Path], Hashable]] = [
        lambda file: fold(file.stem),
        lambda file: _stem(file, ending=False),
        _stem,
    ]
    places: list[Callable[[Path], Hashable]] = [folders.__getitem__, splits.__getitem__, lambda _: None]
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
                    raise InputError(f"{own[0]} matches two masks, {others[0]} and {others[1]}. Rename or remove one.")
                pairs[own[0]] = others[0]
            taken = set(pairs.values())
            images = [each for each in images if each not in pairs]
            masks = [each for each in masks if each not in taken]
    return pairs


def _listed(tree: Tree, images: list[Path]) -> dict[Path, str]:
    """Splits from train.txt, val.txt and test.txt. VOC's lists for its other tasks do not count beside its own."""
    lists = [file for file in tree.with_suffix(".txt") if file.stem.isalpha() and split_named(file.stem)]
    lists = [file for file in lists if fold(file.parent.name) == "segmentation"] or lists
    by_stem = defaultdict(list)
    listed: dict[Path, str] = {}
    for image in images:
        by_stem[fold(image.stem)].append(image)
    for file in sorted(lists, key=lambda file: fold(file.stem) != "trainval"):
        split = str(split_named(file.stem))
        for line in filter(None, map(str.strip, read_text(file).splitlines())):
            names = (Path(fold(each)) for each in (line, line.split()[0]))  # a second column names the mask
            found = next((by_stem[key] for name in names for key in (name.name, name.stem) if key in by_stem), [])
            found = [image for image in found if fold(str(image)).endswith(fold(line.split()[0]).lstrip("./"))] or found
            listed |= {
                image: split for image in found if len(found) == 1 or tree.split_of(image.parent) in (None, split)
            }
    return listed
