"""CSV files with one box on each row."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from netwright.core.errors import InputError
from netwright.data.dataset import Role
from netwright.data.readers.listings import read_listings
from netwright.data.readers.records import Annotations, Box, Record, class_name, declared_size
from netwright.data.readers.rows import (
    IMAGE_TITLE,
    SPLIT_TITLE,
    Row,
    Table,
    as_number,
    names_image,
    number,
    read_table,
    table_start,
    titled,
)
from netwright.data.readers.tree import Tree, fold, split_named

type _Columns = dict[str, int]
_BOX = "(?:bbox|box|bb|roi)?"
_TITLES = {  # for each column, the likeliest first
    "image": (IMAGE_TITLE, "name|id|frame"),
    "x1": (f"{_BOX}(x1|xmin|minx|left|xtl|xstart)",),
    "y1": (f"{_BOX}(y1|ymin|miny|top|ytl|ystart)",),
    "x2": (f"{_BOX}(x2|xmax|maxx|right|xbr|xend)",),
    "y2": (f"{_BOX}(y2|ymax|maxy|bottom|ybr|yend)",),
    "cx": (f"{_BOX}(cx|xc|xcent(er|re)|cent(er|re)x)",),
    "cy": (f"{_BOX}(cy|yc|ycent(er|re)|cent(er|re)y)",),
    "x": (f"{_BOX}x",),
    "y": (f"{_BOX}y",),
    "bbox": ("bbox|box",),
    "width": ("(image|img)w(idth)?",),
    "height": ("(image|img)h(eight)?",),
    "w": ("(bbox|box|bb)w(idth)?", "w", "width"),
    "h": ("(bbox|box|bb)h(eight)?", "h", "height"),
    "class": ("(class|label|category)(name)?|tag|object", "(class|label|category)id|name|type|species"),
    "split": (SPLIT_TITLE,),
    "crowd": ("iscrowd|isgroupof",),
    "score": ("conf(idence)?|score|prob(ability)?",),
}
_CORNERS = ("x1", "y1", "x2", "y2")
_FORMS = (_CORNERS, ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h"), ("x", "y", "w", "h"), ("bbox",))
_UNTITLED = (  # the orders of files without a header
    ("image", *_CORNERS),
    ("image", *_CORNERS, "class"),
    ("image", "class", *_CORNERS),
    ("image", *_CORNERS, "class", "width", "height"),
    ("image", "width", "height", "class", *_CORNERS),
)
_SKU = set(_UNTITLED[3])
_GROUPED = re.compile(r"-?\d{1,3},\d{3}")


@dataclass(frozen=True)
class BoxTables:
    EXPECTED: str
    sku: bool  # whether it is for the files with SKU-110K's eight columns, or for all others

    def find(self, tree: Tree) -> list[Path]:
        starts = {file: table_start(file) for file in tree.with_suffix(".csv", ".tsv")}
        found = {file: columns for file, start in starts.items() if (columns := _boxed(start, tree))}
        if not found or all(each.keys() == _SKU for each in found.values()) != self.sku:
            return []
        # A damaged file for a split is to be reported, and not passed over.
        folders = {file.parent for file in found}
        damaged = [f for f in starts if f.parent in folders and tree.split_of_listing(f) and not starts[f].rows]
        return [*found, *damaged]

    def read(self, tree: Tree, files: list[Path]) -> Annotations:
        return read_listings(tree, files, lambda file: _read(file, tree))


def _boxed(start: Table, tree: Tree) -> _Columns:
    """The columns of a table that seems to hold boxes. A detector's results, which have scores, are no labels."""
    columns = _titled(start.first, tree) if start.has_header else {}
    if "image" in columns and any(set(form) <= columns.keys() for form in _FORMS):
        scores = {"".join(cells[columns["score"] :][:1]) for _, cells in start.rows[1:]} if "score" in columns else ()
        return {} if len(scores) > 1 and not tree.named_file else columns
    if "image" in columns and (tree.label_column or "class" in columns):
        return {}
    for _, cells in start.rows:
        numbers = [each for each in map(as_number, cells[1:]) if each is not None]
        if names_image(cells[0]) and len(numbers) >= 4 and not set(numbers) <= {0, 1}:
            return dict.fromkeys(_SKU if len(cells) >= len(_SKU) else _CORNERS, 0)
    return {}


def _titled(header: list[str], tree: Tree) -> _Columns:
    stated = tree.stated_column
    titles = list(map(fold, header))
    columns = {"class": titles.index(fold(stated))} if stated and fold(stated) in titles else {}
    for name, patterns in _TITLES.items():
        places = (i for pattern in patterns for i in titled(header, pattern) if i not in columns.values())
        if name not in columns and (place := next(places, None)) is not None:
            columns[name] = place
    if columns.keys() >= {"w", "h"} and (columns.keys() >= set(_CORNERS) or "bbox" in columns):
        columns |= {"width": columns.pop("w"), "height": columns.pop("h")}  # the image's
    return columns


def _untitled(file: Path, rows: list[Row], count: int) -> _Columns:
    """The order in which the boxes have their corners the right way round, and the fewest classes."""
    classes = {}
    for order in (each for each in _UNTITLED if len(each) == count):
        found, sound = [dict(zip(order, cells, strict=False)) for _, cells in rows], 0
        boxed = [row for row in found if any(map(row.get, _CORNERS))]
        for row in boxed:
            corners = [each for name in _CORNERS if (each := as_number(row.get(name, ""))) is not None]
            sound += len(corners) == 4 and corners[0] <= corners[2] and corners[1] <= corners[3]
        if sound >= 0.75 * len(boxed):
            classes[order] = len({row.get("class") for row in boxed})
    if not classes:
        raise InputError(
            f"{file}, line {rows[0][0]}: without a header, rows should be an image's name, x1, y1, x2, y2 and a class, "
            f"and these {count} columns are not. Add a header, such as image,x,y,width,height,class."
        )
    return {name: i for i, name in enumerate(min(classes, key=classes.__getitem__))}


def _read(file: Path, tree: Tree) -> Annotations:
    table = read_table(file)
    rows = table.rows[table.has_header :]
    if table.has_header:
        columns, count = _titled(table.first, tree), len(table.first)
    else:
        widths = Counter(max(i for i, cell in enumerate(cells, 1) if cell) for _, cells in rows if any(cells[1:]))
        count = widths.most_common(1)[0][0] if widths else len(table.first)
        columns = _untitled(file, rows, count)
    form = next((form for form in _FORMS if set(form) <= columns.keys()), None)
    if form is None or "image" not in columns:
        raise InputError(
            f"{file}, line {table.rows[0][0]}: the header should name an image's column, and either xmin, ymin, xmax "
            f"and ymax, or x, y, width and height. It has {table.first}."
        )
    if tree.label_column and fold(tree.label_column) not in map(fold, table.first):
        raise InputError(f"{file} has no column {tree.label_column!r} for --label-column. It has {table.first}.")
    commas = _has_decimal_commas(file, rows, [columns[name] for name in form if name != "bbox"])
    records: dict[tuple[str, str | None], Record] = {}
    for line, cells in rows:
        if any(cells[count:]) or (any(cells[1:]) and len(cells) <= max(columns.values())):
            raise InputError(f"{file}, line {line}: found {len(cells)} columns where there should be {count}.")
        row = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
        split = split_named(row["split"]) if "split" in row else None
        record = records.setdefault((row["image"], split), Record(Path(row["image"]), file, split))
        size = declared_size(*(row.get(side, "").replace(",", ".") for side in ("width", "height")))
        if size and record.declared_size not in (None, size):
            raise InputError(f"{file}, line {line}: an earlier row gives {row['image']} another size.")
        record.declared_size = size or record.declared_size
        if any(row[name] for name in form):  # a row with a name alone marks a background image
            record.boxes.append(_box(row, form, commas, f"{file}, line {line}"))
    fractions = all(max(box[:4]) <= 2 for record in records.values() for box in record.boxes)
    for record in records.values():
        record.fractions = fractions
    return Annotations(list(records.values()), {})


def _box(row: dict[str, str], form: tuple[str, ...], commas: bool, place: str) -> Box:
    cells = row["bbox"].strip("[]() ").replace(",", " ").split() if "bbox" in form else [row[name] for name in form]
    try:
        x, y, right, bottom = (number(cell, decimal_commas=commas) for cell in cells)
    except ValueError:
        raise InputError(f"{place}: the box {cells} should be four numbers.") from None
    label = row.get("class", "object")
    if not row["image"] or not label:
        raise InputError(f"{place}: the box has no {'class' if row['image'] else 'image name'}.")
    if "cx" in form:
        x, y = x - right / 2, y - bottom / 2
    if form != _CORNERS:
        right, bottom = x + right, y + bottom
    role = Role.CROWD if row.get("crowd", "").lower() in ("1", "true") else Role.OBJECT
    return Box(x, y, right, bottom, class_name(label), role)


def _has_decimal_commas(file: Path, rows: list[Row], places: list[int]) -> bool:
    """A comma that always has three digits after it may as well part thousands."""
    found = [
        (line, cells[i]) for line, cells in rows for i in places if "," in "".join(cells[i : i + 1]).split(".")[-1]
    ]
    if found and all(_GROUPED.fullmatch(cell) and not cell.startswith("0") for _, cell in found):
        raise InputError(
            f"{file}, line {found[0][0]}: the comma in {found[0][1]} could be a decimal one, or part thousands. "
            "Save numbers with a decimal point, and without separators."
        )
    return bool(found)
