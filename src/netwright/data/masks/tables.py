"""Class tables: the files, or lists, that name the values in masks."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from netwright.core.errors import InputError
from netwright.core.files import SETTINGS, read_text
from netwright.data.known import Known
from netwright.data.masks.files import colour_value
from netwright.data.readers.documents import read_json, read_yaml
from netwright.data.readers.records import class_name, numbered_lines
from netwright.data.readers.tree import Tree, fold

_FILE = re.compile(
    r"_?(classes|labels|(class|label)_?names|class_dict|label_?map|label_colou?rs|colou?r_?map|id2label)\.(txt|csv|json)"
)
_TITLE = re.compile(r"names?|class(es|.?name)?|labels?|r|g|b|red|green|blue|id|index|(pixel.?)?value|colou?r")
_SURVEYED = 20  # files
_CITYSCAPES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light",
    20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car", 27: "truck",
    28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle",
}  # fmt: skip
_VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)


class Row(NamedTuple):
    name: str
    number: int | None = None
    colour: int | None = None


class Table(NamedTuple):
    source: str
    rows: list[Row]
    files: tuple[Path, ...] = ()  # that hold it


def given_table(names: str) -> Table:
    """A file, or names with commas between them."""
    if re.search(r"\.(txt|csv|json)$", names.lower()):
        return _read(Path(names))
    return Table("--class-names", [Row(class_name(name)) for name in names.split(",")])


def table_of(known: Known) -> Table:
    """The one that a model was trained with."""
    named = [*zip(known.classes, known.class_ids, strict=False), *(("void", each) for each in known.void)]
    return Table("the model", [Row(name, parse_value(str(each))) for name, each in named])


def found_table(tree: Tree, mask: Path, values: set[int]) -> Table | None:
    """From the data set's own file, or else from the well-known set whose layout and values it has."""
    tables = [_read(file) for file in tree.files if _FILE.fullmatch(fold(file.name))]
    tables = [table for table in tables if table.rows[0].colour is not None] or tables
    if other := next((table for table in tables if table.rows != tables[0].rows), None):
        raise InputError(
            f"{tables[0].source} and {other.source} name the classes differently. Choose with --class-names."
        )
    if tables:
        return tables[0]._replace(files=tuple(file for table in tables for file in table.files))
    if table := _covering_table(tree, values):
        return table
    if re.search(r"_gt(fine|coarse)_labelids", fold(mask.name)):
        return Table("Cityscapes", [Row(_CITYSCAPES.get(value, "void"), value) for value in range(34)])
    if re.search(r"_gt(fine|coarse)_labeltrainids", fold(mask.name)):
        return Table("Cityscapes", [Row(name) for name in _CITYSCAPES.values()])
    if fold(mask.parent.name) == "segmentationclass" and values == {*range(21), 255}:
        return Table("Pascal VOC", [Row(name) for name in _VOC.split()])
    return None


def _covering_table(tree: Tree, values: set[int]) -> Table | None:
    """From a JSON file of any name that has colours, or from YOLO's YAML file, if it accounts for the masks' values."""
    for file in tree.with_suffix(".json", ".yaml", ".yml")[:_SURVEYED]:
        with suppress(InputError):
            if file.stat().st_size > SETTINGS:
                continue
            document = read_json(file) if file.suffix.lower() == ".json" else read_yaml(file)
            names = document.get("names") if isinstance(document, dict) else None
            rows = _json_rows(dict(enumerate(names)) if isinstance(names, list) else names or document)
            if (
                not rows
                or not all(row.name for row in rows)
                or not (names or all(row.colour is not None for row in rows))
            ):
                continue
            if len(rows) == 1 and len(values - {0}) == 1:
                return Table(str(file), [Row(rows[0].name)], (file,))
            colours, numbers = {row.colour for row in rows}, {row.number for row in rows}
            if values - {0} <= colours:  # black is the background, which such tables often leave out
                return Table(str(file), [Row("background", None, 0)] * (0 in values - colours) + rows, (file,))
            if values - {255} <= numbers:
                return Table(str(file), rows, (file,))
    return None


def parse_value(text: str) -> int | None:
    """A number, or a colour as #rrggbb or r,g,b."""
    row = _row(f"_,{text}")
    return None if row.name != "_" else row.number if row.colour is None else row.colour


def _read(file: Path) -> Table:
    rows = _json_rows(read_json(file)) if file.suffix.lower() == ".json" else _text_rows(read_text(file, SETTINGS))
    if not rows or not all(row.name for row in rows) or len({(r.number is None, r.colour is None) for r in rows}) > 1:
        raise InputError(f"{file} should give each class a name, and all or none of them a number or a colour.")
    return Table(str(file), rows, (file,))


def _json_rows(document: object) -> list[Row]:
    """From names; from a mapping between names and numbers or colours; or from objects with a name, an id and a colour,
    which may lie one level down."""
    if isinstance(document, list):
        return [Row(class_name(each)) if isinstance(each, str) else _described_row("", each) for each in document]
    if not isinstance(document, dict):
        return []
    if inner := next((document[key] for key in ("classes", "labels", "categories") if key in document), None):
        return _json_rows(inner)
    return [
        _described_row(key, value) if isinstance(value, dict) else _row(f"{_cells(key)},{_cells(value)}")
        for key, value in document.items()
    ]


def _described_row(key: str, fields: object) -> Row:
    if not isinstance(fields, dict):
        return Row("")
    name, number, colour = (
        next((fields[each] for each in keys if fields.get(each) is not None), "")
        for keys in (("name", "title", "label", "class"), ("id", "index", "value"), ("color", "colour", "rgb"))
    )
    row = _row(f"_,{_cells(key if str(key).isdecimal() else number)},{_cells(colour)}")
    return row._replace(name=class_name(str(name or key)))


def _cells(value: object) -> str:
    """A colour may be a list, or text such as "rgb(0, 128, 0)"."""
    return re.sub(r"^(?:rgb)?[(\[]([\d, ]+)[)\]]$", r"\1", str(value))


def _text_rows(text: str) -> list[Row]:
    """Comments, a header, and the line that labelme puts before the first class are left out."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not re.match(r"#\s|__ignore__", line)]
    titles = re.split(r"\s*[,;\t]\s*", lines[0].lower().replace('"', "")) if lines else []
    lines = lines[len(titles) > 1 and all(map(_TITLE.fullmatch, titles)) :]
    rows = list(map(_row, lines))
    if all(row[1:] == (None, None) for row in rows) and (numbered := numbered_lines(lines)):
        return [Row(name, number) for number, name in numbered.items()]
    return rows


def _row(line: str) -> Row:
    """A name with a number, a colour, both or neither, on either side of it."""
    line = re.sub(r"#([0-9a-fA-F]{6})\b", lambda found: ",".join(map(str, bytes.fromhex(found[1]))), line)
    # A space parts the name from what precedes it, and from a colour; "zone 2" is a name.
    line = re.sub(r"^(\d+\s+)+|(\s+\d+){3,4}$", lambda found: f",{','.join(found[0].split())},", line)
    cells = [cell.strip(' "') for cell in re.split(r"[,;:\t]", line)]
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    name = class_name(", ".join(cell for cell in cells if cell and not cell.isdecimal()))
    if len(numbers) not in (0, 1, 3, 4) or not name:
        return Row("" if len(cells) > 1 else line)
    colour = colour_value(*numbers[-3:]) if len(numbers) > 1 else None
    return Row(name, numbers[0] if len(numbers) in (1, 4) else None, colour)
