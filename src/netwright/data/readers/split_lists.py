"""Lists that give images their splits: train.txt and the like, those that Darknet's .data file names, and YAML or JSON
files with a list for each split."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from netwright.core.files import SETTINGS, read_text
from netwright.data.readers.documents import read_json, read_yaml
from netwright.data.readers.tree import Tree, fold, split_named

_LIST_NAME = re.compile(r"([a-z]+)(?:[_-](?:list|files|images|ids|split))?")
_ORDER = ("train", "dev", "val", "eval", "test")  # an image in several lists belongs to the last


def listed_splits(tree: Tree, images: Sequence[Path], used: set[Path]) -> dict[Path, str]:
    """An entry is an image's path, name, stem or number. The lists that name some image are added to `used`."""
    lists = sorted(_lists(tree), key=lambda each: _ORDER.index(each[1]))
    by_key: dict[str | int, list[Path]] = defaultdict(list)
    for image in images if lists else ():
        by_key[fold(image.stem)].append(image)
        if len(numbers := re.findall(r"\d{1,18}", image.stem)) == 1:
            by_key[int(numbers[0])].append(image)
    listed: dict[Path, str] = {}
    for file, split, entries in lists:
        for entry in filter(None, map(str.strip, entries)):
            first = fold(entry.split()[0])  # a second column names a mask or a class
            keys: list[str | int] = [key for name in (Path(fold(entry)), Path(first)) for key in (name.name, name.stem)]
            keys += [int(entry)] if re.fullmatch(r"\d{1,18}", entry) else []
            found = next((by_key[key] for key in keys if key in by_key), [])
            if len(found) > 1:
                tail = Path(first).parts[-2:-1]
                whole = [image for image in found if fold(str(image)).endswith(first.lstrip("./"))]
                found = whole or [image for image in found if (fold(image.parent.name),) == tail] or found
            listed |= {each: split for each in found if len(found) == 1 or tree.split_of(each.parent) in (None, split)}
            used.update([file] * bool(found))
    return listed


def _lists(tree: Tree) -> Iterator[tuple[Path, str, list[str]]]:
    """VOC's lists for its other tasks do not count beside those for segmentation."""
    texts = {
        file: split
        for file in tree.with_suffix(".txt")
        if (name := _LIST_NAME.fullmatch(file.stem.lower())) and (split := split_named(name[1]))
    }
    for settings in tree.with_suffix(".data"):
        for key, value in re.findall(r"^(\w+)\s*=\s*(.*\S)", read_text(settings, SETTINGS), re.MULTILINE):
            if split := split_named(key):
                texts |= {file: split for file in tree.with_suffix(".txt") if fold(file.name) == Path(fold(value)).name}
    for file in [file for file in texts if fold(file.parent.name) == "segmentation"] or texts:
        yield file, texts[file], read_text(file).splitlines()
    for file in tree.with_suffix(".yaml", ".yml", ".json"):
        if "split" in file.stem.lower():
            document = read_json(file) if file.suffix.lower() == ".json" else read_yaml(file)
            for key, entries in document.items() if isinstance(document, dict) else ():
                if (split := split_named(key)) and isinstance(entries, list):
                    yield file, split, list(map(str, entries))
