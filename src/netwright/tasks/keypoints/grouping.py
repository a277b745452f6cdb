"""Finds the object of each point that a labelling tool saved by itself."""

from collections import defaultdict
from collections.abc import Sequence

from netwright.core.errors import InputError
from netwright.data.readers.records import Box, Point, Points, Record

_MARGIN = 0.1  # of the longer side of an object's points, by which a box that is made around them is larger


def grouped(record: Record) -> list[Box]:
    """A point belongs to the box of its group, or else to the only box that it lies in. A group without a box gets
    one around its points."""
    groups = {box.group: i for i, box in enumerate(record.boxes) if box.group is not None}
    owned, unboxed = defaultdict[int, list[Point]](list), defaultdict[object, list[Point]](list)
    for point in record.points:
        if point.group in groups:
            owned[groups[point.group]].append(point)
        elif not record.boxes or point.owner:
            unboxed[point.group].append(point)
        else:
            owned[_nearest(point, record)].append(point)
    boxes = [box._replace(points=_row(owned[i], record)) if i in owned else box for i, box in enumerate(record.boxes)]
    return boxes + [_around(each, record) for each in unboxed.values() if any(point.flag for point in each)]


def _nearest(point: Point, record: Record) -> int:
    for margin in (0, _MARGIN):
        around = [
            i
            for i, (x1, y1, x2, y2, *_) in enumerate(record.boxes)
            if abs(2 * point.x - x1 - x2) <= (1 + 2 * margin) * (x2 - x1)
            and abs(2 * point.y - y1 - y2) <= (1 + 2 * margin) * (y2 - y1)
        ]
        if around:
            break
    if len(around) != 1:
        raise _unclear(record, f"the point {point.name!r} lies in {len(around)} boxes")
    return around[0]


def _row(points: Sequence[Point], record: Record) -> Points:
    names = tuple(each.name for each in points)
    if len(set(names)) < len(names):
        raise _unclear(record, f"one object has several points named {max(names, key=names.count)!r}")
    return Points(names, [value for each in points for value in (each.x, each.y, each.flag)])


def _around(points: Sequence[Point], record: Record) -> Box:
    xs, ys = zip(*((each.x, each.y) for each in points if each.flag), strict=True)
    margin = _MARGIN * max(max(xs) - min(xs), max(ys) - min(ys))
    width, height = (1, 1) if record.fractions else record.declared_size or (float("inf"),) * 2
    corners = (
        max(0, min(xs) - margin),
        max(0, min(ys) - margin),
        min(width, max(xs) + margin),
        min(height, max(ys) + margin),
    )
    return Box(*corners, points[0].owner or "object", points=_row(points, record))


def _unclear(record: Record, cause: str) -> InputError:
    return InputError(f"{record.source}: in {record.image.name}, {cause}. Group each object's points with its box.")
