"""CSV files of image and label, with a header or without one."""

import re
from collections import defaultdict
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.folders import is_image
from netwright.data.dataset import Note
from netwright.data.readers.records import Annotations, Record, class_name, image_classes
from netwright.data.readers.rows import csv_rows, first_cells, titled
from netwright.data.readers.tree import Tree, fold, split_named

EXPECTED = "a CSV file of path and label"
_LABEL = "labels?|(class|label|category)(id|name)?|target"
_LOOSE_LABEL = "identity|person(id|name)?|y|name|subject"  # which may as well be a remark beside the label
_TITLES = {  # for each column, the likeliest first
    "path": ("(image|img|file)?(path|file|filename)s?|(image|img)(name|id)?", "id|name"),
    "label": ("labels?|class(name)?|category", _LABEL, "identity|person", _LOOSE_LABEL),
    "split": ("split|subset|set|partition|dataset|usage",),
    "group": ("(group|video|patient)(id)?",),
}


def find(tree: Tree) -> list[Path]:
    files = tree.with_suffix(".csv", ".tsv")
    others = re.compile("submission|(?<![a-z])pair")
    return [f for f in files if tree.named_file or (not others.search(f.stem.lower()) and labels_images(f, tree))]


def labels_images(file: Path, tree: Tree) -> bool:
    """Whether it has a fitting header, or begins with an image's name and a label."""
    first = [cell.strip('" \r') for cell in first_cells(file)]
    if first == ["image", "label", "score"]:  # what `predict --csv` saves
        return False
    columns = _columns(first, tree)
    names_image = any(is_image(Path(cell)) for cell in first[:2])
    return ("path" in columns and bool("label" in columns or tree.label_column)) or (
        names_image and len(first) in (2, 3)
    )


def read(tree: Tree, files: list[Path]) -> Annotations:
    listed: dict[str | None, list[tuple[str, Record]]] = defaultdict(list)
    notes = []
    for own_split, file in tree.one_per_split(files).items():
        rows = list(csv_rows(file))
        line, first = rows[0]
        images = [i for i, cell in enumerate(first) if is_image(Path(cell))]
        if images and len(first) in (2, 3) and images[0] < 2:
            if tree.label_column:
                raise InputError(f"--label-column needs a header, and {file} has none.")
            columns = {"path": images[0], "label": 1 - images[0]} | ({"split": 2} if len(first) > 2 else {})
        else:
            columns, rows = _columns(first, tree), rows[1:]
        if "path" in columns and "label" not in columns and own_split == "test":
            notes.append(Note("unlabelled", str(file), "has no column of labels; skipped"))
            continue
        if not columns.keys() >= {"path", "label"}:
            raise InputError(
                f"{file}, line {line}: expected a header with the columns path and {tree.label_column or 'label'}; "
                f"found {first}. --label-column names the column of labels."
            )
        if not images and _stated(first, tree) is None:
            columns["label"] = _label_column(file, first, [cells for _, cells in rows], columns, tree, notes)
        for line, cells in rows:
            if len(cells) <= max(columns.values()) or any(cells[len(first) :]):
                raise InputError(f"{file}, line {line}: found {len(cells)} columns where there should be {len(first)}.")
            row = {name: cells[i] for name, i in columns.items()}
            split = split_named(row["split"]) if "split" in row else own_split
            if "split" in row and split is None:
                raise InputError(f"{file}, line {line}: the split {row['split']!r} should be train, val or test.")
            if not row["path"] or not row["label"]:
                notes.append(Note("unlabelled", str(file), f"line {line} lacks its image or its label; skipped"))
                continue
            label = re.sub(r"^(\d+)\.0$", r"\1", class_name(row["label"]))  # as pandas writes a column with gaps
            listed[split].append((row["path"], Record(file, file, split, label=label, group=row.get("group") or None)))
    for split, entries in listed.items():
        found = tree.locate([(name, record.source) for name, record in entries], split)
        for (_, record), image in zip(entries, found, strict=True):
            record.image = image
            record.split = split or _folder_split(tree, image, str(record.label))
    records = [record for entries in listed.values() for _, record in entries]
    return Annotations(records, image_classes(records), notes)


def _stated(header: list[str], tree: Tree) -> int | None:
    title = tree.label_column or tree.known.conventions.label_column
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
