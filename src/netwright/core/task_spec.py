"""The table of tasks. Code outside `tasks/` looks a task up here, and never asks for its name."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from netwright.core.errors import InputError

type Reference = Any  # a function or a class; or its name as "module:name", which is imported when it is first needed


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    name: str
    noun: str  # for its models, in messages
    labels: Literal["boxes", "masks", "image"]  # what the data must have
    formats: tuple[str, ...]  # the readers that give those
    heads: tuple[str, ...]  # the kinds of head that serve it, the usual one first
    outputs: tuple[str, ...]  # of model.onnx
    metrics: Mapping[str, str]  # each one's key and printed name, the usual one first
    training: Reference  # a subclass of `tasks.base.Task`
    decode: Reference  # (model, image, size, graph) -> the result for one image
    evaluate: Reference  # (model, dataset, split) -> the figures of `eval`
    agreement: Reference  # (card, pairs of two graphs' outputs) -> up to 1, for checking an export
    agreement_measure: str
    draw: Reference | None = None  # (image, result) -> a picture
    advice: str | None = None  # a module with `thresholds` for `tune`, and `suspects` and `doubt` for `review`
    # Of a detector whose boxes carry more:
    shapes: Reference | None = None  # a subclass of `runtime.shapes.Shapes`
    labelling: str | None = None  # a module that makes those from a reader's boxes; see `data.shapes.Labelling`
    branch: Reference | None = None  # a subclass of `tasks.detect.branch.Branch`
    class_metric: str = ""  # the name of each class's figure
    options: frozenset[str] = frozenset()  # those that it takes, of the ones that only some tasks do
    spaces: tuple[str, ...] = ("auto",)
    object_side: int = 19  # pixels that small objects should span in a search's first guess
    has_points: bool = False  # whether its objects have a skeleton
    has_classes: bool = True  # whether its models know the labels by name
    open_set: bool = False  # whether labels are identities, of which validation has others than training
    stateful_loss: bool = False  # whether the loss changes tensors of its own, so that steps must take turns

    def load(self, part: str) -> Any:
        """One of its references."""
        reference = getattr(self, part)
        return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference

    def require(self, **given: object) -> None:
        """Refuse any option that is set and is for other tasks."""
        for option in (name for name, value in given.items() if value and name not in self.options):
            *others, last = (each.noun for each in TASKS.values() if option in each.options)
            nouns = " and ".join(filter(None, (", ".join(others), last)))
            raise InputError(f"--{option.replace('_', '-')} is for {nouns}, but the task here is {self.name}.")


_TOOLS = ("labelme", "cvat", "label-studio", "via")  # which draw boxes and outlines, and label whole images
_OUTLINED = ("coco", "voc", "yolo", *_TOOLS, "dota", "huggingface")
_POINTED = ("coco", "yolo", *_TOOLS)
_IMAGE_FORMATS = ("csv", "folders", "npz", *_TOOLS, "huggingface")
_DETECT = TaskSpec(
    name="detect",
    noun="detectors",
    labels="boxes",
    formats=("coco", "voc", "yolo", *_TOOLS, "createml", "dota", "huggingface", "sku110k", "csv-boxes"),
    heads=("dense", "retina", "rcnn"),
    outputs=("boxes", "scores", "labels", "image_index"),
    metrics={"ap": "AP", "count_mae": "count MAE"},
    training="netwright.tasks.detect.task:DetectionTask",
    decode="netwright.runtime.decoding:detections",
    evaluate="netwright.tasks.detect.analysis:evaluate",
    agreement="netwright.deploy.agreement:of_boxes",
    agreement_measure="share of boxes that both find",
    draw="netwright.runtime.drawing:draw",
    advice="netwright.tasks.detect.advice",
    class_metric="AP",
    options=frozenset({"tiles", "suppression", "min_score", "heat_map", "coco", "track", "teacher", "unlabelled"}),
    spaces=("auto", "sm-nas", "spinenet"),
)


def _with_shapes(name: str, noun: str, output: str, metric: str, formats: tuple[str, ...], **more: Any) -> TaskSpec:
    """A detector whose boxes carry more. The folder `tasks/<name>` has the same four modules for each."""
    home, title = f"netwright.tasks.{name}", f"{metric} AP"
    return replace(
        _DETECT,
        name=name,
        noun=noun,
        formats=formats,
        outputs=(*_DETECT.outputs, output),
        metrics={f"{metric}_ap": title, "count_mae": "count MAE"},
        class_metric=title,
        options=_DETECT.options - {"suppression"},
        training=f"{home}.task:TASK",
        shapes=f"{home}.shapes:SHAPES",
        labelling=f"{home}.labels",
        branch=f"{home}.branch:BRANCH",
        **more,
    )


TASKS = {  # where a format serves several, the first is the default
    spec.name: spec
    for spec in (
        _DETECT,
        TaskSpec(
            name="segment",
            noun="segmenters",
            labels="masks",
            formats=("masks", "coco", "yolo", *_TOOLS, "dota"),
            heads=("mask",),
            outputs=("mask", "logits"),
            metrics={"miou": "mIoU"},
            training="netwright.tasks.segment.task:SegmentationTask",
            decode="netwright.runtime.decoding:segmentation",
            evaluate="netwright.tasks.segment.metrics:evaluate",
            agreement="netwright.deploy.agreement:of_masks",
            agreement_measure="share of pixels with the same class",
            draw="netwright.runtime.drawing:draw_mask",
            advice="netwright.tasks.segment.advice",
            class_metric="IoU",
            options=frozenset({"tiles", "teacher", "unlabelled"}),
            spaces=("auto", "spinenet", "auto-deeplab"),
        ),
        TaskSpec(
            name="classify",
            noun="classifiers",
            labels="image",
            formats=_IMAGE_FORMATS,
            heads=("class",),
            outputs=("scores", "features"),
            metrics={"accuracy": "accuracy"},
            training="netwright.tasks.classify.task:ClassificationTask",
            decode="netwright.runtime.decoding:classification",
            evaluate="netwright.tasks.classify.metrics:evaluate",
            agreement="netwright.deploy.agreement:of_probabilities",
            agreement_measure="share of probability in the same class",
            draw="netwright.runtime.drawing:draw_label",
            advice="netwright.tasks.classify.advice",
            class_metric="recall",
            options=frozenset({"speckle", "robustness", "teacher", "unlabelled"}),
        ),
        TaskSpec(
            name="embed",
            noun="embedders",
            labels="image",
            formats=_IMAGE_FORMATS,
            heads=("embed",),
            outputs=("embedding",),
            metrics={"recall_at_1": "recall@1", "accuracy": "accuracy"},
            training="netwright.tasks.embed.task:EmbeddingTask",
            decode="netwright.runtime.decoding:embedding",
            evaluate="netwright.tasks.embed.metrics:evaluate",
            agreement="netwright.deploy.agreement:of_embeddings",
            agreement_measure="cosine between the embeddings",
            class_metric="recall@1",
            options=frozenset({"speckle", "loss", "exclusive", "teacher"}),
            has_classes=False,
            open_set=True,
            stateful_loss=True,
        ),
        _with_shapes("instances", "instance segmenters", "mask_logits", "mask", _OUTLINED),
        _with_shapes("oriented", "oriented detectors", "corners", "oriented", _OUTLINED),
        _with_shapes(
            "keypoints", "keypoint detectors", "keypoints", "keypoint", _POINTED, has_points=True, object_side=30
        ),
    )
}
