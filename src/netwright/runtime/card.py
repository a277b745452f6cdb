"""model.json: all that is needed, beside model.onnx, to use a model and to trust its figures."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from netwright.core.architecture import Architecture
from netwright.core.depth import PixelRange
from netwright.core.files import Value
from netwright.core.images import PADDING, Size
from netwright.core.parts import Tiling
from netwright.core.skeleton import Skeleton

CARD, GRAPH, WEIGHTS = "model.json", "model.onnx", "model.safetensors"


class Resize(Value):
    """States for other programs how an image is fitted to the input."""

    rule: Literal["letterbox", "stretch", "centre-crop"] = "letterbox"
    anchor: Literal["top-left"] = "top-left"
    filter: Literal["antialiased-bilinear"] = "antialiased-bilinear"
    fill: int = PADDING
    pixel_range: PixelRange | None = None


class Thresholds(Value):
    """Its scores are the graph's, before any calibration."""

    min_score: float  # chosen on validation data, and applied by `predict`
    graph_score: float  # the others are fixed inside model.onnx
    nms_iou: float  # of two boxes that overlap more, either method drops the weaker
    max_detections: int  # for each image and class
    suppression: Literal["nms", "em-merger"] = "nms"
    across_classes: float | None = None  # `predict` drops a box that a surer one of another class overlaps by more


class Calibration(Value):
    """From the graph's scores to how often they are right. It keeps their order."""

    slope: float = Field(gt=0)
    offset: float = 0

    def of_odds(self, scores: ArrayLike) -> NDArray[np.float32]:
        """A detector's."""
        return (1 / (1 + np.exp(-self.slope * logit(scores) - self.offset))).astype(np.float32)

    def of_shares(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """A classifier's, which sum to 1 along the last axis."""
        powers = (scores / scores.max(-1, keepdims=True)) ** np.float32(self.slope)
        return powers / powers.sum(-1, keepdims=True)


def logit(scores: ArrayLike) -> NDArray[np.float64]:
    inner = np.asarray(scores, np.float32).astype(np.float64).clip(1e-7, 1 - 1e-7)
    return np.log(inner / (1 - inner))


class Matching(Value):
    """An embedder's least cosines for one identity, chosen on validation data."""

    verify: float  # between two images
    identify: float  # between an image and the nearest in a gallery, at least
    separability: tuple[float, float]  # mean and deviation of each training class's cosine with its nearest
    impostors: tuple[float, ...] = ()  # that pairs of two identities pass at the rates 0.1, 0.01, ...


class LargeImages(Value):
    """What a model that resizes images whole does with one far larger than any that it trained on."""

    least_side: int  # from which it considers tiles
    tiling: Tiling  # that keeps the scale of its training images
    object_sides: tuple[float, float]  # the range of sizes that it trained on, in the input's pixels


class Latency(Value):
    ms: float
    hardware: str
    runtime: str
    threads: int
    precision: str = "float32"
    covers: str = "one image, from uint8 pixels at the input size to final outputs"
    predicted: bool = False  # from a profile of that hardware


class Pretrained(Value):
    name: str  # of a repository on huggingface.co
    revision: str
    licence: str


class Export(Value):
    """What an exported folder holds in place of the original model.onnx."""

    format: str
    runtime: Literal["onnxruntime", "openvino", "ncnn", "litert", "torch"] | None  # None: one that `load` lacks
    raw_outputs: tuple[str, ...] = ()  # of a raw graph


class Card(Value):
    format: Literal[1] = 1
    task: str
    architecture: Architecture
    classes: tuple[str, ...]
    class_ids: tuple[int | str, ...]
    void: tuple[int | str, ...] = ()  # the values that meant unlabelled in the mask files that it trained on
    skeleton: Skeleton | None = None
    input_size: Size
    resize: Resize
    thresholds: Thresholds | None = None
    matching: Matching | None = None
    calibration: Calibration | None = None
    class_thresholds: dict[str, float] = Field(default_factory=dict)  # from `tune`, on calibrated scores
    large_images: LargeImages | None = None
    metric: str
    score: float
    validation_images: int
    latency: Latency
    params: int
    macs: int
    pretrained: tuple[Pretrained, ...] = ()  # the weights that its training started from
    export: Export | None = None

    @property
    def suppression(self) -> str | None:
        return self.thresholds.suppression if self.thresholds else None
