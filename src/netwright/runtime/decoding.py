"""From an image to each task's result, through a model's graph. `size` is the original's, of which `image` may be a
smaller copy. The graphs of some saved models have no features or logits."""

from dataclasses import replace

import numpy as np
from PIL import Image

from netwright.core.images import Pixels, Size
from netwright.runtime.detections import Detections
from netwright.runtime.image_level import Classification, Embedding
from netwright.runtime.model import Model
from netwright.runtime.results import decide
from netwright.runtime.seams import join
from netwright.runtime.segmentation import Logits, Segmentation, at_size, join_masks
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Tile


def detections(model: Model, image: Image.Image, size: Size, graph: Infer) -> Detections:
    card = model.card

    def find(pixels: Pixels, tile: Tile) -> Detections:
        return Detections.from_outputs(graph(pixels[None]), 0, tile.size, card.classes, card.class_ids, model.shapes)

    found, calibration = join(*model.run_tiles(image, size, find)), card.calibration
    return replace(found, scores=calibration.of_odds(found.scores)) if calibration else found


def segmentation(model: Model, image: Image.Image, size: Size, graph: Infer) -> Segmentation:
    layout, outputs = model.run_tiles(image, size, lambda pixels, _: [each[0].copy() for each in graph(pixels[None])])
    (masks, *rest), card = zip(*outputs, strict=True), model.card
    logits = Logits(layout, rest[0], card.calibration.slope if card.calibration else 1) if rest else None
    if logits and card.class_thresholds:
        mask = at_size(decide(logits.probabilities(), model.thresholds).astype(np.uint8), size)
    else:
        mask = join_masks(layout, masks)
    return Segmentation(mask, model.classes, card.class_ids, logits)


def classification(model: Model, image: Image.Image, size: Size, graph: Infer) -> Classification:
    card, frame = model.card, model.card.architecture.fitted(image)
    raw, *features = graph(frame[None])
    scores = card.calibration.of_shares(raw[0]) if card.calibration else raw[0]
    known = not model.familiarity or model.familiarity.knows(frame, features[0], raw)
    index = int(decide(scores, model.thresholds) if card.class_thresholds else scores.argmax())
    return Classification(
        scores, model.classes, card.class_ids, index, known and not scores[index] < model.thresholds[index]
    )


def embedding(model: Model, image: Image.Image, size: Size, graph: Infer) -> Embedding:
    return Embedding(graph(model.card.architecture.fitted(image)[None])[0][0])
