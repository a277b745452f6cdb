"""Images with mask files."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from netwright.core.errors import InputError
from netwright.data.dataset import Note
from netwright.data.readers.mask_names import may_have_masks, pair, richest_folders, sorted_out, stem
from netwright.data.readers.records import Annotations, Record
from netwright.data.readers.split_lists import listed_splits
from netwright.data.readers.tree import Tree, fold

EXPECTED = "mask images in a folder such as masks/, or named like IMAGE_mask.png"
_SOUND = re.compile(r"good|ok|normal|sound|negatives?|(no|non).?(defect|crack)\w*|(defect.?)?free")


def find(tree: Tree) -> list[Path]:
    if (tree.named_file and not tree.with_suffix(".yaml", ".yml")) or not may_have_masks(tree):
        return []
    images, masks = sorted_out(tree)
    stems = {stem(image) for image in images} | {stem(image, ending=False) for image in images}
    return [mask for mask in masks if stem(mask) in stems][:1]


def read(tree: Tree, files: list[Path]) -> Annotations:
    """The record of a sound part, which has no mask, has the image as its source."""
    result, (images, found) = Annotations([], {}), sorted_out(tree)
    masks = _chosen(tree, images, found, result)
    pairs = pair(tree, images, masks)
    listed, labelled = listed_splits(tree, images, result.used), {image.parent for image in pairs}
    has_training_list = "train" in listed.values()
    for image in images:
        split = listed.get(image) or tree.split_of(image.parent) or tree.split_of(pairs.get(image, image).parent)
        folders = image.parent.relative_to(tree.root).parts
        if has_training_list and image not in listed:
            result.skip([image], "unlisted", "image(s) in none of the split lists")
        elif image in pairs or (image.parent not in labelled and any(_SOUND.fullmatch(fold(f)) for f in folders)):
            result.records.append(Record(image, pairs.get(image, image), split))
        elif (split not in ("test", "eval") and (image.parent in labelled or split)) or (
            image.parent in labelled and image not in listed
        ):
            like = next((mask for other, mask in pairs.items() if other.parent == image.parent), files[0])
            raise InputError(f"{image} has no mask. One was expected in {like.parent}, named like {like.name}.")
        else:
            result.skip([image], "unlabelled", "image(s) without a mask")
    result.skip(sorted(set(masks) - set(pairs.values())), "no-image", "mask(s) without an image in use")
    _place_sound_parts(tree, result)
    return result


def _chosen(tree: Tree, images: list[Path], masks: list[Path], result: Annotations) -> list[Path]:
    if folder := tree.mask_folder:
        chosen = [mask for mask in masks if fold(folder) in map(fold, mask.parent.relative_to(tree.root).parts)]
        if not chosen:
            raise InputError(f"--mask-folder {folder}: {tree.path} has no masks in a folder of that name.")
    elif len(chosen := richest_folders(tree, images, masks)) < len(masks):
        message = "holds the masks with the most classes, which are read; --mask-folder chooses others"
        result.notes.append(Note("format", str(chosen[0].parent), message))
    result.skip(sorted(set(masks) - set(chosen)), "repeated", "mask(s) of another kind")
    return chosen


def _place_sound_parts(tree: Tree, result: Annotations) -> None:
    """A set for anomaly detection keeps all its defects for testing, and a segmenter must learn from some."""
    sound, marked = defaultdict[Path, list[Record]](list), defaultdict[Path, list[Record]](list)
    for record in result.records:
        (sound if record.source == record.image else marked)[record.image.parent].append(record)
    for folder, records in sound.items():
        result.notes.append(
            Note("background", str(folder), f"has {len(records)} image(s) without a mask, of sound parts")
        )
    if sound and {record.split for records in marked.values() for record in records} == {"test"}:
        for records in marked.values():
            order = sorted(records, key=lambda each: hashlib.sha256(each.image.stem.encode(errors="replace")).digest())
            for record in order[::2]:
                record.split = "train"
        message = "has masks only in its test split, so half of those images were moved to training"
        result.notes.append(Note("split", str(tree.path), message))
