"""Joins the detections of an image's tiles, so that an object on a seam is found once and whole."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from netwright.runtime.detections import Detections
from netwright.runtime.tiles import Layout

_SAME = 0.4  # the IoU, within the strip that two tiles share, from which two boxes are one object
_SLACK = 0.15  # of a box's side: how far its centre may lie outside its tile's own part
_EDGE = 0.1  # of a box's side: how near to a tile's edge it must end to count as cut off


def join(layout: Layout, parts: Sequence[Detections]) -> Detections:
    """From each tile's detections, in its own pixels, to the original image's."""
    found = parts[0] if len(parts) == 1 else _across_seams(layout, parts)
    return found.moved(np.divide(layout.original, layout.working), np.zeros(2), layout.original)


def _across_seams(layout: Layout, parts: Sequence[Detections]) -> Detections:
    windows, owns = np.array(layout.tiles, np.float32).swapaxes(0, 1)
    tiles = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    boxes = np.concatenate([part.boxes for part in parts]) + windows[tiles][:, [0, 1, 0, 1]]
    scores, labels = np.concatenate([part.scores for part in parts]), np.concatenate([part.indices for part in parts])
    centres, sides = np.tile((boxes[:, :2] + boxes[:, 2:]) / 2, 2), np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    outside = ((centres - owns[tiles]) * (-1, -1, 1, 1) / sides).max(1)
    cut = (np.abs(boxes - windows[tiles]) < _EDGE * sides) & (windows != owns)[tiles]  # for each side
    rows = np.split(np.arange(len(boxes)), np.cumsum([len(part) for part in parts]))
    rows = [each[outside[each] < _SLACK] for each in rows]

    # Matched boxes form chains, each of which ends at its object's best box: a whole one if any, then by score.
    partial = cut.any(1)
    fitness, heirs, whole = scores - partial, np.arange(len(boxes)), boxes.copy()
    for a, b in _adjacent(layout):
        strip = np.concatenate([np.maximum(windows[a, :2], windows[b, :2]), np.minimum(windows[a, 2:], windows[b, 2:])])
        for pair in _matches(boxes, labels, scores, rows[a], rows[b], strip):
            weak, strong = sorted((_last(heirs, row) for row in pair), key=lambda row: (fitness[row], row))
            if weak != strong:
                heirs[weak], scores[strong] = strong, max(scores[strong], scores[weak])
                further = cut[strong] & ((whole[weak] - whole[strong]) * (-1, -1, 1, 1) > 0)
                whole[strong, further], cut[strong, further] = whole[weak, further], cut[weak, further]
    kept = np.concatenate(rows)
    kept = kept[heirs[kept] == kept]
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    found = replace(parts[0], boxes=whole[kept], scores=scores[kept], indices=labels[kept])
    if not found.shapes:
        return found
    first, *others = (
        part.shapes.moved(np.ones(2), window[:2], layout.working)
        for part, window in zip(parts, windows, strict=True)
        if part.shapes
    )
    owners = np.array([_last(heirs, row) for row in range(len(heirs))], np.int64)
    pieced = kept[partial[kept] & (np.bincount(owners)[kept] > 1)]
    return replace(found, shapes=first.followed_by(others).united(owners, pieced, whole)[kept])


def _adjacent(layout: Layout) -> Iterator[tuple[int, int]]:
    columns = layout.columns
    for a in range(len(layout.tiles)):
        for right, down in ((1, 0), (0, 1), (1, 1), (-1, 1)):
            if 0 <= a % columns + right < columns and (b := a + right + down * columns) < len(layout.tiles):
                yield a, b


def _matches(
    boxes: NDArray[np.float32],
    labels: NDArray[np.int64],
    scores: NDArray[np.float32],
    first: NDArray[np.int64],
    second: NDArray[np.int64],
    strip: NDArray[np.float32],
) -> list[tuple[int, int]]:
    """Pairs of one class from the two tiles that agree on what lies in the strip, each the other's best."""

    def seen(rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        part = boxes[rows].clip(strip[[0, 1, 0, 1]], strip[[2, 3, 2, 3]])
        inside = (part[:, 2:] > part[:, :2]).all(1)
        return rows[inside], part[inside].T

    (first, a), (second, b) = seen(first), seen(second)
    if not len(first) or not len(second):
        return []
    shared = (np.minimum(a[2:, :, None], b[2:, None]) - np.maximum(a[:2, :, None], b[:2, None])).clip(0).prod(0)
    overlap = shared / ((a[2:] - a[:2]).prod(0)[:, None] + (b[2:] - b[:2]).prod(0) - shared)
    agreement = overlap * (overlap > _SAME) * (labels[first, None] == labels[second])
    agreement *= np.minimum(scores[first, None], scores[second])  # a faint box must not take a sure one's partner
    i, j = np.arange(len(first)), agreement.argmax(1)
    mutual = (agreement.argmax(0)[j] == i) & (agreement[i, j] > 0)
    return list(zip(first[mutual].tolist(), second[j[mutual]].tolist(), strict=True))


def _last(heirs: NDArray[np.int64], row: int) -> int:
    while heirs[row] != row:
        row = heirs[row]
    return row
