"""Lists of pairs to verify, as LFW has them: "name 1 4" for one person, and "name 1 other 2" for two.

Rows of two paths and a 1 or a 0 are read too.
"""

import re
from collections import defaultdict
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.files import read_text
from netwright.data.dataset import Note, Pair, Sample
from netwright.data.readers.tree import Tree, fold

_SAME = {"1": True, "true": True, "0": False, "false": False, "-1": False}


def is_list(file: Path) -> bool:
    return file.suffix.lower() in (".txt", ".csv") and bool(re.search("(?<![a-z])pair", file.stem.lower()))


def find(tree: Tree) -> dict[str, Path]:
    """By split. A list that names none is for testing, and comes before LFW's development list."""
    found: dict[str, Path] = {}
    for file in sorted(filter(is_list, tree.files), key=lambda each: -len(each.stem)):
        if "train" not in file.stem.lower():
            found["val" if re.search("(?<!e)val", file.stem.lower()) else "test"] = file
    return found


def read(file: Path, samples: list[Sample], notes: list[Note]) -> list[Pair]:
    index: dict[tuple[str, str | int], list[Sample]] = defaultdict(list)
    for sample in samples:
        folder, stem = fold(sample.path.parent.name), fold(sample.path.stem)
        index[folder, stem].append(sample)
        if number := re.search(r"\d{1,9}$", stem):
            index[folder, int(number[0])].append(sample)
    unreadable = {fold(Path(note.file).parent.name) for note in notes if note.kind == "unreadable"}
    pairs = []
    for line, text in enumerate(read_text(file).splitlines(), 1):
        cells = [cell.strip(' "') for cell in re.split("[\t,;]" if re.search("[\t,;]", text) else " ", fold(text))]
        cells = [cell for cell in cells if cell]
        keys: list[tuple[str, str | int]]
        if len(cells) == 3 and cells[2] in _SAME and all("/" in cell for cell in cells[:2]):
            keys, same = [(Path(cell).parent.name, Path(cell).stem) for cell in cells[:2]], _SAME[cells[2]]
        elif len(cells) in (3, 4) and cells[1].isdecimal() and cells[-1].isdecimal():
            keys = [(cells[0], int(cells[1])), (cells[-2 if len(cells) == 4 else 0], int(cells[-1]))]
            same = keys[0][0] == keys[1][0]
        elif not cells or line == 1:  # the numbers of folds and pairs, or titles
            continue
        else:
            raise InputError(f"{file}, line {line}: expected 'name 1 2', 'name 1 other 2', or two paths and 1 or 0.")
        for name, image in keys:
            if len(found := index[name, image]) > 1 or not (found or name in unreadable):
                raise InputError(f"{file}, line {line}: {len(found)} images fit {name} {image}, where one should.")
        if all(index[key] for key in keys):
            pairs.append(Pair(index[keys[0]][0], index[keys[1]][0], same))
        else:
            notes.append(Note("unreadable", str(file), f"line {line} has an unreadable image; skipped"))
    if len({pair.same for pair in pairs}) < 2:
        raise InputError(f"{file} should list both pairs of one identity and pairs of two.")
    return pairs
