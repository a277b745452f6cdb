"""Scores detectors on one fixed list of images, and chooses their suppression and thresholds there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.ops import box_iou

from netwright.core.architecture import Architecture
from netwright.core.images import Pixels
from netwright.data.augment import NO_FLIPS, Flips
from netwright.data.cache import ImageCache
from netwright.data.dataset import Role, Sample
from netwright.nets.network import Network
from netwright.runtime.card import Thresholds
from netwright.runtime.detections import Detections
from netwright.runtime.seams import join
from netwright.runtime.session import Infer
from netwright.runtime.shapes import Reader
from netwright.runtime.tiles import Layout
from netwright.tasks.assessment import FEW, Assessment, resampling
from netwright.tasks.base import Labeller, Validator, batch_size
from netwright.tasks.calibration import fit_logistic
from netwright.tasks.detect.analysis import LEAST_CALIBRATED, analyse, cases, matched, operating_figures
from netwright.tasks.detect.graph import Candidates, Suppression, detector_graph
from netwright.tasks.detect.metrics import Objective, Scores, Truth
from netwright.tasks.mirroring import Response
from netwright.tasks.viewing import view

SUPPRESSIONS = (
    *(Suppression("nms", overlap) for overlap in (0.55, 0.4, 0.7)),
    Suppression("em-merger", 0.55),
    Suppression("em-merger", 0.4, floor=0.1),
)
_NOISE, _MERGER_MARGIN = 0.002, 0.005  # the gains for which to leave the first choice, and to pay for the merger's time
_RIVALS = 0.7  # the overlap from which boxes of two classes are taken for one object
_MOST_OBJECTS = 500  # of an image, for judging flips
_DOUBTFUL = 0.5  # times the threshold: from here up to it, a box is neither an object to learn from nor background
_Rows = Sequence[NDArray[Any]]
_Infer = Callable[[Pixels], list[_Rows]]


class DetectionValidator(Validator):
    def __init__(
        self, truth: Truth, cache: ImageCache, objective: Objective, options: Sequence[Suppression], read: Reader | None
    ) -> None:
        self._read = read
        self._truth, self._cache, self._objective, self._options = truth, cache, objective, options

    def score(self, network: Network) -> float:
        return self._objective.fitness(self.compare(network, self._options[:1])[0])

    def respond(self, network: Network, mirror: Flips) -> Response:
        """An object's score for a class is that of the best such detection on it."""
        (scores,), labels, rows = self.compare(network, self._options[:1], mirror), [], []
        for sample, found in zip(self._truth.samples, scores.predictions, strict=True):
            some = np.flatnonzero(sample.roles == Role.OBJECT)[:_MOST_OBJECTS]
            overlaps = box_iou(*(torch.tensor(boxes) for boxes in (sample.boxes[some], found.boxes)))
            objects, detections = np.nonzero(overlaps.numpy() >= 0.4)
            rows.append(np.zeros((len(some), len(self._truth.classes)), np.float32))
            np.maximum.at(rows[-1], (objects, found.indices[detections]), found.scores[detections])
            labels.append(sample.labels[some])
        return Response(self._evidence(scores), 0, np.concatenate(labels), np.concatenate(rows))

    def _evidence(self, scores: Scores) -> float:
        """The score by which flips are judged."""
        return scores.ap

    def tune(self, network: Network) -> list[Suppression]:
        fitnesses = [self._objective.fitness(scores) for scores in self.compare(network, self._options)]
        standing = {
            option: fitness - _NOISE * (i > 0) - _MERGER_MARGIN * (option.method != "nms")
            for i, (option, fitness) in enumerate(zip(self._options, fitnesses, strict=True))
        }
        ranked = sorted(standing, key=standing.__getitem__, reverse=True)
        return list(dict.fromkeys([ranked[0], next((each for each in ranked if each.method == "nms"), ranked[0])]))

    def assess(self, infer: Infer, architecture: Architecture, choice: Suppression) -> Assessment:
        raw, truth = self.scores(infer, architecture), self._truth
        least, (claimed, *_, hits, ignored) = max(self._objective.threshold(raw), choice.floor), raw.matches
        likely = (claimed >= LEAST_CALIBRATED) & ~ignored[:, 0]
        calibration = fit_logistic(claimed[likely], hits[likely, 0])
        predictions = [replace(each, scores=calibration.of_odds(each.scores)) for each in raw.predictions]
        min_score = float(calibration.of_odds(least))
        sure = [each.above(min_score) for each in predictions]
        across = self._across_classes(sure)
        thresholds = Thresholds(
            min_score=least,
            graph_score=choice.floor,
            nms_iou=choice.overlap,
            max_detections=truth.cap,
            suppression=choice.method,
            across_classes=across,
        )
        scores = Scores(truth, predictions, raw.matches, truth.objects)
        figures, images = analyse(scores, [each.without_rivals(across) for each in sure], min_score)
        resamples = self._objective.resampled(raw, least, resampling(len(images)))
        fitness, shown = self._objective.fitness(raw, choice.floor), cases(images, truth.classes, FEW)
        return Assessment(fitness, thresholds, resamples, figures["class_ap"], shown, figures, calibration)

    def _across_classes(self, sure: list[Detections]) -> float | None:
        """Whether F1 gains if an object gets one class. Counting was scored without that."""
        fewer, truth = [each.without_rivals(_RIVALS) for each in sure], self._truth
        if self._objective.counts or sum(map(len, fewer)) == sum(map(len, sure)):
            return None
        before, after = (operating_figures(matched(truth, each), truth.classes)["f1"] for each in (sure, fewer))
        return _RIVALS if after > before else None

    def labeller(self, network: Network) -> tuple[float, Labeller]:
        (scores,) = self.compare(network, self._options[:1])
        thresholds, infer = self._class_thresholds(scores), self._in_torch(network, self._options[:1])

        def labelled(sample: Sample, found: Detections) -> Sample:
            ratios = found.scores / thresholds[found.indices]
            kept, roles = ratios >= _DOUBTFUL, np.where(ratios >= 1, Role.OBJECT, Role.DIFFICULT)
            labels, shapes = found.indices[kept].astype(np.int64), found.shapes and found.shapes[kept].as_labels()
            return replace(sample, boxes=found.boxes[kept], labels=labels, roles=roles[kept], shapes=shapes)

        def label(samples: Sequence[Sample]) -> list[Sample]:
            predictions = self._predictions(samples, infer, network.architecture, batch_size(network), NO_FLIPS)
            return [labelled(sample, found) for sample, (found,) in zip(samples, predictions, strict=True)]

        return self._objective.fitness(scores), label

    def _class_thresholds(self, scores: Scores) -> NDArray[np.float64]:
        """At which each class is found as often as it occurs. Under one for all, rare classes would be taught as
        background. It is at least half of that one."""
        common = self._objective.threshold(scores)
        labels = np.concatenate([each.labels[each.roles == Role.OBJECT] for each in self._truth.samples])
        found, indices = (
            np.concatenate(each) for each in zip(*((x.scores, x.indices) for x in scores.predictions), strict=True)
        )
        thresholds = np.full(len(self._truth.classes), common)
        for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
            thresholds[label] = np.sort(found[indices == label])[-count:].min(initial=1)
        return thresholds.clip(min=common / 2)

    def assemble(self, layout: Layout, outputs: Sequence[_Rows]) -> Detections:
        return join(layout, [self._found(rows, 0, tile.size) for rows, tile in zip(outputs, layout.tiles, strict=True)])

    def scores(self, infer: Infer, architecture: Architecture) -> Scores:
        return self._scores(lambda images: [infer(images)], architecture, 1, NO_FLIPS)[0]

    def compare(self, network: Network, options: Sequence[Suppression], flips: Flips = NO_FLIPS) -> list[Scores]:
        """Each option's scores, from one pass of the network."""
        return self._scores(self._in_torch(network, options), network.architecture, batch_size(network), flips)

    def _in_torch(self, network: Network, options: Sequence[Suppression]) -> _Infer:
        graph = detector_graph(network, len(self._truth.classes), self._truth.cap)
        device = next(network.parameters()).device

        @torch.no_grad()
        def infer(images: Pixels) -> list[_Rows]:
            candidates = graph.candidates(torch.from_numpy(images).to(device))
            if device.type == "mps" and not candidates.maps:  # which lacks the float64 that EM-Merger needs
                boxes, scores, overlaps, _ = candidates
                candidates = Candidates(boxes.cpu(), scores.cpu(), None if overlaps is None else overlaps.cpu())
            return [[output.cpu().numpy() for output in graph.select(candidates, option)] for option in options]

        return infer

    def _scores(self, infer: _Infer, architecture: Architecture, batch: int, flips: Flips) -> list[Scores]:
        predictions = self._predictions(self._truth.samples, infer, architecture, batch, flips)
        return [self._truth.score(each) for each in zip(*predictions, strict=True)]

    def _predictions(
        self, samples: Sequence[Sample], infer: _Infer, architecture: Architecture, batch: int, flips: Flips
    ) -> list[list[Detections]]:
        """For each image, and each of the results that `infer` gives."""
        predictions = []
        for layout, tiles in view(samples, self._cache, architecture, infer, batch, flips):
            parts = (
                [self._found(rows, place, tile.size) for rows in results]
                for (results, place), tile in zip(tiles, layout.tiles, strict=True)
            )
            found = [join(layout, each) for each in zip(*parts, strict=True)]
            back = np.where(flips.ways, -1, 1), np.multiply(flips.ways, layout.original), layout.original
            predictions.append([each.moved(*back) for each in found] if any(flips.ways) else found)
        return predictions

    def _found(self, rows: _Rows, image: int, visible: tuple[int, int]) -> Detections:
        return Detections.from_outputs(rows, image, visible, self._truth.classes, self._truth.classes, self._read)
