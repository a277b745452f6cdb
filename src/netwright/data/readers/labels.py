"""CSV files of image and label, with a header or without one."""

import re
from functools import lru_cache
from pathlib import Path

from netwright.core.errors import InputError
from netwright.data.dataset import Note
from netwright.data.readers.listings import read_listings
from netwright.data.readers.records import Annotations, Record, class_name
from netwright.data.readers.rows import (
    IMAGE_TITLE,
    SPLIT_TITLE,
    Table,
    as_number,
    names_image,
    read_table,
    table_start,
    titled,
)
from netwright.data.readers.tree import Tree, fold, split_named

EXPECTED = "a CSV file of path and label"
NO_LABELS = re.compile("submission|(?<![a-z])pair", re.IGNORECASE)  # in a file's name
_PREDICTED = ["image", "label", "score"]  # what `predict --csv` saves
_FLAGS: dict[object, bool] = {1: True, "true": True, 0: False, "false": False, "": False}
_LABEL = "labels?|(class|label|category)(id|name)?|target"
_LOOSE_LABEL = "identity|person(id|name)?|y|name|subject"  # which may as well be a remark beside the label
_TITLES = {  # for each column, the likeliest first
    "path": (IMAGE_TITLE, "id|name"),
    "label": ("labels?|class(name)?|category", _LABEL, "identity|person", _LOOSE_LABEL),
    "split": (SPLIT_TITLE,),
    "group": ("(group|video|patient)(id)?",),
}


def find(tree: Tree) -> list[Path]:
    return [file for file in _tables(tree) if tree.named_file or _labels_images(table_start(file), tree)]


def last_resort(tree: Tree) -> list[Path]:
    """Tables that name images, whatever their titles."""
    starts = {file: table_start(file) for file in _tables(tree)}
    return [
        file for file, start in starts.items() if start.first != _PREDICTED and "path" in _columns(start.first, tree)
    ]


def _tables(tree: Tree) -> list[Path]:
    return [file for file in tree.with_suffix(".csv", ".tsv") if tree.named_file or not NO_LABELS.search(file.stem)]


def _labels_images(start: Table, tree: Tree) -> bool:
    """Whether it has a fitting header, or begins with an image's name and a label."""
    if not start.has_header:
        return len(start.first) in (2, 3) and any(map(names_image, start.first[:2]))
    columns = _columns(start.first, tree)
    labelled = "label" in columns or tree.label_column or _one_hot(start, columns)
    return start.first != _PREDICTED and "path" in columns and bool(labelled)


def read(tree: Tree, files: list[Path]) -> Annotations:
    result = read_listings(tree, files, lambda file: _read(file, tree))
    for record in result.records:
        record.split = record.split or _folder_split(tree, record.image, str(record.label))
    return result


def _read(file: Path, tree: Tree) -> Annotations:
    table, result = read_table(file), Annotations([], {})
    first, rows = table.first, table.rows[table.has_header :]
    columns, classes = _layout(file, table, tree, result.notes)
    if not classes and "label" not in columns:
        result.notes.append(Note("unlabelled", str(file), "has no column of labels; skipped"))
        return result
    for line, cells in rows:
        if len(cells) <= max([*columns.values(), *classes]) or any(cells[len(first) :]):
            raise InputError(f"{file}, line {line}: found {len(cells)} columns where there should be {len(first)}.")
        row = {name: cells[i] for name, i in columns.items()}
        split = split_named(row["split"]) if "split" in row else None
        if "split" in row and split is None:
            raise InputError(f"{file}, line {line}: the split {row['split']!r} should be train, val or test.")
        if odd := [cells[i] for i in classes if _flag(cells[i]) is None]:
            raise InputError(f"{file}, line {line}: {odd[0]!r} should be 0 or 1, like the rest of its column.")
        labels = [first[i] for i in classes if _flag(cells[i])] if classes else [row["label"]]
        if len(labels) > 1:
            raise InputError(
                f"{file}, line {line}: {row['path']} is both {labels[0]!r} and {labels[1]!r}, and an image can have "
                "one label. To tell one class from the rest, name its column with --label-column."
            )
        if not row["path"] or not any(labels):
            result.notes.append(Note("unlabelled", str(file), f"line {line} lacks its image or its label; skipped"))
            continue
        label = re.sub(r"^(\d+)[.,]0$", r"\1", class_name(labels[0]))  # as pandas writes a column with gaps
        label = re.sub(r"^'(?=\s*[=+@-])", "", label)  # which keeps a spreadsheet from running it
        result.records.append(Record(Path(row["path"]), file, split, label=label, group=row.get("group") or None))
    return result


def _layout(file: Path, table: Table, tree: Tree, notes: list[Note]) -> tuple[dict[str, int], list[int]]:
    """Each column's place; and those of the classes, if each has a column. Only a test file may lack labels."""
    line, first = table.rows[0]
    images = [i for i, cell in enumerate(first) if names_image(cell)]
    if images and len(first) in (2, 3) and images[0] < 2:
        if tree.label_column:
            raise InputError(f"--label-column needs a header, and {file} has none.")
        return {"path": images[0], "label": 1 - images[0]} | ({"split": 2} if len(first) > 2 else {}), []
    columns = _columns(first, tree)
    if "path" in columns and "label" not in columns and not tree.label_column:
        if classes := _one_hot(table, columns):
            return columns, classes
        if len(others := [i for i, title in enumerate(first) if title and i not in columns.values()]) == 1:
            columns["label"] = others[0]
    if "path" in columns and "label" not in columns and tree.split_of_listing(file) == "test":
        return columns, []
    if not columns.keys() >= {"path", "label"}:
        raise InputError(
            f"{file}, line {line}: expected a header with the columns path and {tree.label_column or 'label'}; "
            f"found {first}. --label-column names the column of labels."
        )
    if _stated(first, tree) is None:
        columns["label"] = _label_column(file, first, [cells for _, cells in table.rows[1:]], columns, tree, notes)
    return columns, []


def _one_hot(table: Table, columns: dict[str, int]) -> list[int]:
    """The columns that mostly hold 0 and 1, if there are several."""
    found = []
    for i in (i for i, title in enumerate(table.first) if title and i not in columns.values()):
        flags = [_flag(cells[i]) for _, cells in table.rows[1:] if any(cells[i : i + 1])]
        found += [i] * (3 * flags.count(None) <= len(flags) > 0)
    return found if len(found) > 1 else []


@lru_cache(256)
def _flag(cell: str) -> bool | None:
    return _FLAGS.get(cell.lower(), _FLAGS.get(as_number(cell)))


def _stated(header: list[str], tree: Tree) -> int | None:
    title = tree.stated_column
    return next((i for i, cell in enumerate(header) if title and fold(cell) == fold(title)), None)


def _label_column(
    file: Path, header: list[str], rows: list[list[str]], columns: dict[str, int], tree: Tree, notes: list[Note]
) -> int:
    """The guess in `columns`, unless another column could as well be meant."""
    guess, others = columns["label"], set(range(len(header))) - set(columns.values())
    values = {i: [row[i] if i < len(row) else "" for row in rows] for i in (guess, *sorted(others))}
    known = {name.casefold() for name in tree.known.classes}
    fitting = [i for i in values if known and {class_name(each).casefold() for each in values[i] if each} <= known]
    if fitting:
        return fitting[0]
    count = len(set(values[guess]))
    if len(rows) >= 20 and count > 0.9 * len(rows):
        raise InputError(
            f"{file}: nearly every row has its own {header[guess]!r}, so those are hardly classes. "
            f"Name the column of labels with --label-column. The columns are: {', '.join(header)}."
        )
    # A column that groups the rows as the guess does, such as a class's number beside its name, is no rival.
    differing = [
        i
        for i in sorted(others)
        if not count == len(set(values[i])) == len(set(zip(values[guess], values[i], strict=True)))
    ]
    titles = titled(header, _LABEL)
    rivals = [i for i in differing if i in titles or (guess not in titles and 1 < len(set(values[i])) <= len(rows) / 2)]
    if rivals:
        names = " or ".join(repr(header[i]) for i in (guess, *rivals))
        raise InputError(f"{file}: the labels could be in the column {names}. Choose with --label-column.")
    if differing:
        notes.append(Note("column", str(file), f"is labelled by its column {header[guess]!r}; see --label-column"))
    return guess


def _columns(header: list[str], tree: Tree) -> dict[str, int]:
    columns = {} if (stated := _stated(header, tree)) is None else {"label": stated}
    for name, patterns in _TITLES.items():
        if name == "label" and (stated is not None or tree.label_column):
            continue
        matches = (i for pattern in patterns for i in titled(header, pattern) if i not in columns.values())
        if (place := next(matches, None)) is not None:
            columns[name] = place
    return columns


def _folder_split(tree: Tree, image: Path, label: str) -> str | None:
    """A folder called "train" may hold pictures of trains."""
    return split_named(*(part for part in reversed(image.parent.parts[len(tree.root.parts) :]) if part != label))
