"""Predictions as files for other programs: counts and answers in CSV, and detections as COCO results."""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from pydantic import BaseModel, ValidationError

from netwright.core.errors import InputError, first_problem
from netwright.core.files import read_text
from netwright.runtime.detections import Detections


def results_csv(results: Sequence[tuple[str, list[tuple[str, object]]]]) -> str:
    """From each image's name and its result's `to_row()`."""
    titles = ["image", *(title for title, _ in results[0][1])]
    rows: list[Sequence[object]] = [titles, *([image, *(value for _, value in row)] for image, row in results)]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return stream.getvalue()


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def coco_results(results: Sequence[tuple[str, Detections]], ids: dict[str, int | str]) -> str:
    rows = []
    for image, found in results:
        more = found.shapes.coco(results=True) if found.shapes else [{}] * len(found)
        for each, shape in zip(replace(found, shapes=None).to_dict()["detections"], more, strict=True):
            x1, y1, x2, y2 = each["box"]
            box = [x1, y1, round(x2 - x1, 3), round(y2 - y1, 3)]
            rows.append(
                {"image_id": ids[image], "category_id": each["class_id"], "bbox": box, "score": each["score"]} | shape
            )
    return json.dumps(rows)


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotations(BaseModel):
    images: list[_Image]


def image_ids(images: Sequence[str], annotations: Path | None) -> dict[str, int | str]:
    """Those in a COCO file, or else each file's stem: as a number where it is one, as COCO's own are."""
    ids: dict[str, int | str] = {}
    if annotations is None:
        ids = {image: int(stem) if (stem := Path(image).stem).isdecimal() else stem for image in images}
    else:
        try:
            listed = _Annotations.model_validate_json(read_text(annotations)).images
        except ValidationError as error:
            raise InputError(f"{annotations}: {first_problem(error)}") from None
        known = {PurePath(each.file_name.replace("\\", "/")).parts: each.id for each in listed}
        names = Counter(parts[-1] for parts in known if parts)
        known = {parts[-1:]: number for parts, number in known.items() if parts and names[parts[-1]] == 1} | known
        for image in images:
            parts = Path(image).absolute().parts
            if (tail := next((parts[i:] for i in range(len(parts)) if parts[i:] in known), None)) is None:
                raise InputError(f"{annotations} lists no image that is clearly {image}.")
            ids[image] = known[tail]
    if shared := [number for number, count in Counter(ids.values()).items() if count > 1]:
        raise InputError(
            f"Several images would have the id {shared[0]}. Give --image-ids a COCO file that tells them apart."
        )
    return ids
