"""From an image to each task's result, through a model's graph. `size` is the original's, of which `image` may be a
smaller copy."""

from PIL import Image

from netwright.core.images import Pixels, Size
from netwright.runtime.detections import Detections
from netwright.runtime.image_level import Classification, Embedding
from netwright.runtime.model import Model
from netwright.runtime.seams import join
from netwright.runtime.segmentation import Segmentation, join_masks
from netwright.runtime.session import Infer
from netwright.runtime.tiles import Tile


def detections(model: Model, image: Image.Image, size: Size, graph: Infer) -> Detections:
    def find(pixels: Pixels, tile: Tile) -> Detections:
        return Detections.from_outputs(graph(pixels[None]), 0, tile.size, model.classes, model.card.class_ids)

    return join(*model.run_tiles(image, size, find))


def segmentation(model: Model, image: Image.Image, size: Size, graph: Infer) -> Segmentation:
    mask = join_masks(*model.run_tiles(image, size, lambda pixels, _: graph(pixels[None])[0][0]))
    return Segmentation(mask, model.classes, model.card.class_ids)


def classification(model: Model, image: Image.Image, size: Size, graph: Infer) -> Classification:
    return Classification(graph(model.card.architecture.fitted(image)[None])[0][0], model.classes, model.card.class_ids)


def embedding(model: Model, image: Image.Image, size: Size, graph: Infer) -> Embedding:
    return Embedding(graph(model.card.architecture.fitted(image)[None])[0][0])
