"""Keypoints from what readers give: rows that belong to a box, or points that were drawn one by one."""

from collections.abc import Callable, Sequence

import numpy as np

from netwright.core.boxes import areas
from netwright.core.errors import InputError
from netwright.core.skeleton import MOST_POINTS, Skeleton
from netwright.data.readers.documents import naming
from netwright.data.readers.records import Annotations, Box, Points, numbered_classes
from netwright.data.shapes import Frame
from netwright.tasks.keypoints.grouping import grouped
from netwright.tasks.keypoints.shapes import FILLED, Keypoints

WHAT = "keypoints"


def prepare(annotations: Annotations, known: Skeleton | None) -> Skeleton | None:
    """The skeleton has the points of all classes. With a `known` one, they are matched by name, or else by number."""
    if drawn := [record for record in annotations.records if record.points]:
        for record in drawn:
            record.boxes = grouped(record)
        annotations.classes = numbered_classes(annotations.records)
        annotations.notes = [each for each in annotations.notes if each.kind != "shape"]
    stated = [box.points for record in annotations.records for box in record.boxes if box.points]
    names = list(dict.fromkeys(name for own in dict.fromkeys(each.names for each in stated) for name in own))
    source = annotations.records[0].source
    if len(names) > MOST_POINTS:
        raise InputError(f"{source}: the data has {len(names):,} keypoints, and the limit is {MOST_POINTS}.")
    if not any(2 in each.values[2::3] for each in stated):  # such flags only say whether a point is there
        with naming(source):
            _change(annotations, _with_doubled_flags)
    if not (known and names):
        own = Skeleton.of(names)
        return own.replace(mirrored=annotations.mirrored) if annotations.mirrored else own
    if set(names) <= set(known.names):
        return known
    if len(names) != len(known.names) or not any(all(map(str.isdecimal, each)) for each in (names, known.names)):
        raise InputError(f"{source} has the keypoints {', '.join(names)}, and should have {', '.join(known.names)}.")
    renamed = dict(zip(names, known.names, strict=True))
    _change(annotations, lambda each: each._replace(names=tuple(renamed[name] for name in each.names)))
    return known


def _change(annotations: Annotations, change: Callable[[Points], Points]) -> None:
    for record in annotations.records:
        record.boxes = [box._replace(points=change(box.points)) if box.points else box for box in record.boxes]


def _with_doubled_flags(points: Points) -> Points:
    return points._replace(values=[2 * each if i % 3 == 2 else each for i, each in enumerate(points.values)])


def is_stated(box: Box) -> bool:
    return bool(box.points and any(box.points.values))


def shapes(boxes: Sequence[Box], frame: Frame, skeleton: Skeleton) -> tuple[Keypoints, list[bool]]:
    places = {name: i for i, name in enumerate(skeleton.names)}
    points, stated = np.zeros((len(boxes), len(places), 3)), np.zeros(len(boxes))
    for i, box in enumerate(boxes):
        names, values, area = box.points or Points((), ())
        if len(values) != 3 * len(names):
            raise ValueError(f"it should have x, y and a flag for {len(names)} keypoints, not {len(values)} values")
        points[i, [places[name] for name in names]], stated[i] = np.array(values, float).reshape(-1, 3), area
    labelled = (points[..., 2] > 0) & np.isfinite(points).all(2)
    located = np.where(labelled[..., None], frame.upright(points[..., :2]), np.nan)
    corners = np.sort(frame.upright(np.reshape([box[:4] for box in boxes], (-1, 2, 2))), 1).reshape(-1, 4)
    sizes, visible = np.where(stated > 0, stated, FILLED * areas(corners)), labelled & (points[..., 2] > 1)
    return Keypoints(frame.size, np.dstack([located, visible]), corners, sizes, skeleton), labelled.any(1).tolist()
