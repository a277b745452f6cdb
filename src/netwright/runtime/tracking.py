"""Follows detections from frame to frame with ByteTrack (arXiv 2110.06864), and counts them."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.core.boxes import overlaps
from netwright.core.errors import InputError, optional
from netwright.runtime.detections import Detections, Tracked
from netwright.runtime.model import Model, Source

_RATE = 30  # frames a second, where frames have no times
_MEMORY_SECONDS = 2  # for which a hidden object keeps its id
_HISTORY, _WHOLE = 60, 0.85  # sightings from which its pace is taken; and the share of its area that they must show
_LEAST_SIGHTINGS = 3  # before an object is counted
_WEAK = 0.3  # of the threshold: a weaker box does not even carry a track on
_REACH = 0.3  # of a box's sides, by which it is widened for matching
_LEAST_FIT = 0.15  # IoU of such boxes
_MARGIN = 0.1  # of a box's side, by which its middle must pass a line, so that jitter makes no crossings


@dataclass(eq=False)
class _Object:
    id: int
    number: int = -1  # ByteTrack's, which it gives from the second sighting
    sightings: deque[tuple[float, ...]] = field(default_factory=lambda: deque(maxlen=_HISTORY))  # time and box
    votes: Counter[str] = field(default_factory=Counter)
    counted_as: str | None = None
    place: NDArray[np.float32] | None = None  # of its middle, when it was last clear of the line
    crossings: list[str] = field(default_factory=list)  # that are not yet counted

    def expected(self, now: float) -> NDArray[np.float64]:
        """Its box, had it kept its pace. A box shrinks as its object goes out of sight, which would mislead a Kalman
        filter, so only those of about the full size count."""
        rows = np.array(self.sightings)
        areas = (rows[:, 3:] - rows[:, 1:3]).prod(1)
        rows = rows[areas >= _WHOLE * np.quantile(areas, 0.8)]
        moves = rows - rows.mean(0)
        pace = moves[:, 0] @ (moves[:, 1:3] + moves[:, 3:]) / (2 * moves[:, 0] @ moves[:, 0] or 1)
        return rows[-1, 1:] + np.tile(pace, 2) * (now - rows[-1, 0])


class Tracker:
    """For one sequence of frames. `line` is x1, y1, x2, y2. Seen from its start to its end, a crossing is `to_left` or
    `to_right`."""

    def __init__(self, model: Model, line: Sequence[float] | None = None, *, min_score: float | None = None) -> None:
        model.spec.require(track=True)
        model.require_score(min_score)
        if line is not None and not (
            len(line) == 4 and all(map(math.isfinite, line)) and tuple(line[:2]) != tuple(line[2:])
        ):
            raise InputError("--line should be two different points, as x1,y1,x2,y2.")
        self._model, self._line, self._min_score = model, line, min_score
        trackers = optional("trackers", "track")
        self._bytetrack = trackers.ByteTrackTracker(
            lost_track_buffer=5,  # in 30ths of a second; `_recognise` bridges longer gaps
            track_activation_threshold=1,
            high_conf_det_threshold=1,
            minimum_consecutive_frames=1,
            iou=trackers.BIoU(_REACH),
        )
        self._objects: list[_Object] = []
        self._ids, self._now = itertools.count(1), -math.inf
        self.distinct = Counter[str]()
        self.crossings = {side: Counter[str]() for side in ("to_left", "to_right")}

    def stream(self, frames: Iterable[Source]) -> Iterator[Detections]:
        """As `Model.stream`, with `track_ids`."""
        frames, again = itertools.tee(frames)
        for found, frame in zip(self._model.stream(frames, min_score=0), again, strict=True):
            yield self.update(found, frame.info.get("seconds") if isinstance(frame, Image.Image) else None)

    def update(self, found: Detections, seconds: float | None = None) -> Detections:
        """From all that the model finds with `min_score=0`, to the usual detections with their ids."""
        timed = seconds is not None and seconds > self._now
        self._now = float(seconds or 0) if timed else max(self._now, 0) + 1 / _RATE
        sure = self._model.sure(found) if self._min_score is None else found.above(self._min_score)
        weak = found.above(_WEAK * (self._min_score or self._model.min_score)).boxes
        weak = weak[overlaps(weak, sure.boxes).max(1, initial=0) < 0.3]
        numbers = self._match(sure.boxes, weak)
        self._objects = [each for each in self._objects if self._now - each.sightings[-1][0] < _MEMORY_SECONDS]
        objects = self._recognise(numbers[: len(sure)], sure)
        for each, box, label in zip(objects, sure.boxes, sure.labels, strict=True):
            each.sightings.append((self._now, *box.tolist()))
            self._count(each, box, label)
        crossings = {side: dict(counts) for side, counts in self.crossings.items()} if self._line else None
        ids = np.array([each.id for each in objects], np.int64)
        return replace(sure, track_ids=ids, tracked=Tracked(dict(self.distinct), crossings, self._line))

    def _match(self, sure: NDArray[np.float32], weak: NDArray[np.float32]) -> list[int]:
        """ByteTrack's id for each box, or -1 where it has none yet. Only a sure box starts a track."""
        boxes = np.concatenate([sure, weak])
        confidence, data = np.repeat([1, 0.5], [len(sure), len(weak)]), {"row": np.arange(len(boxes))}
        given = optional("supervision", "track").Detections(boxes, confidence=confidence, data=data)
        matched: Any = self._bytetrack.update(given, timestamp=self._now)
        numbers = np.full(len(boxes), -1)
        if len(matched):
            numbers[matched.data["row"]] = matched.tracker_id
        return numbers.tolist()

    def _recognise(self, numbers: list[int], found: Detections) -> list[_Object]:
        """Each box's object: that of its track; or else a hidden one that should be there by now; or else a new one."""
        tracks = {each.number: each for each in self._objects if each.number >= 0}
        objects = {row: tracks[number] for row, number in enumerate(numbers) if number in tracks}
        rows, taken = [row for row in range(len(found)) if row not in objects], set(objects.values())
        if rows and (hidden := [each for each in self._objects if each not in taken]):
            fits = overlaps(
                _widened(found.boxes[rows]), _widened(np.array([each.expected(self._now) for each in hidden]))
            )
            labels = found.labels
            fits *= np.where([[labels[row] in each.votes for each in hidden] for row in rows], 1, 0.5)
            while fits.max() > _LEAST_FIT:
                i, j = np.unravel_index(fits.argmax(), fits.shape)
                objects[rows[i]], fits[i], fits[:, j] = hidden[j], 0, 0
        for row in rows:
            if row not in objects:
                self._objects.append(objects.setdefault(row, _Object(next(self._ids))))
            objects[row].number = numbers[row]
        return [objects[row] for row in range(len(found))]

    def _count(self, seen: _Object, box: NDArray[np.float32], label: str) -> None:
        seen.votes[label] += 1
        middle = (box[:2] + box[2:]) / 2
        if self._line:
            start, end = np.reshape(self._line, (2, 2))
            if abs(side := _side(start, end, middle)) > _MARGIN * (box[2:] - box[:2]).min():
                before, seen.place = seen.place, middle
                if (
                    before is not None
                    and side * _side(start, end, before) < 0
                    and _side(before, middle, start) * _side(before, middle, end) <= 0
                ):
                    seen.crossings.append("to_right" if side > 0 else "to_left")
        if seen.votes.total() >= _LEAST_SIGHTINGS:
            self.distinct.subtract(filter(None, [seen.counted_as]))
            seen.counted_as = seen.votes.most_common(1)[0][0]
            self.distinct += Counter([seen.counted_as])
            while seen.crossings:
                self.crossings[seen.crossings.pop()][seen.counted_as] += 1


def _widened(boxes: NDArray[Any]) -> NDArray[Any]:
    margins = _REACH * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True)
    return boxes + margins * (-1, -1, 1, 1)


def _side(start: NDArray[Any], end: NDArray[Any], point: NDArray[Any]) -> float:
    """A point's distance from the line through two others: positive on its right, as a picture shows it."""
    (x, y), (across, down) = end - start, point - start
    return float((x * down - y * across) / math.hypot(x, y))
