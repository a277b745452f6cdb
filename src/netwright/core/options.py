"""Each option of the commands and of their Python calls, declared once with its type, help and default."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, get_type_hints

from netwright.core.task_spec import TASKS

PathLike = str | os.PathLike[str]
Data = PathLike | Sequence[PathLike]  # a data set, or several to merge
MAIN, DATA, TRAINING, SEARCH, MACHINE = "Main options", "Reading the data", "Training", "The search", "Hardware"


class Help(NamedTuple):
    panel: str  # of --help
    text: str
    default: Any = None


class DataOptions(TypedDict, total=False):
    task: Annotated[str | None, Help(MAIN, f"{', '.join(TASKS)}. By default, the labels decide.")]
    format: Annotated[str | None, Help(DATA, "Such as coco, voc, yolo, labelme, masks or folders, if several fit.")]
    group_by: Annotated[str | None, Help(DATA, "A regular expression. Names with the same match stay in one split.")]
    label_frame: Annotated[str | None, Help(DATA, "upright or stored: how photos with an EXIF rotation were labelled.")]
    class_names: Annotated[str | None, Help(DATA, "For masks: a file that names their values, or names with commas.")]
    void: Annotated[str | int | None, Help(DATA, "For masks: the value, colour or class for unlabelled, or none.")]
    mask_folder: Annotated[str | None, Help(DATA, "For masks in several folders: the name of the one to read.")]
    class_depth: Annotated[int | None, Help(DATA, "For nested class folders: how many levels make up a class.")]
    label_column: Annotated[str | None, Help(DATA, "For CSV and VIA files: the title of the column of labels.")]


class MachineOptions(TypedDict, total=False):
    device: Annotated[str | None, Help(MAIN, "Where to train: auto, cpu, cuda, cuda:N or mps.")]
    threads: Annotated[int | None, Help(MACHINE, "CPU threads. By default, all cores train and up to 4 are timed.")]
    workers: Annotated[int | None, Help(MACHINE, "Processes that train at once. By default, by GPUs or cores.")]
    ray: Annotated[str | None, Help(MACHINE, "The address of a Ray cluster to train on, or local to start one.")]
    tensorboard: Annotated[PathLike | None, Help(TRAINING, "A folder in which to log training curves for TensorBoard.")]
    mlflow: Annotated[str | None, Help(TRAINING, "The address of an MLflow server to log training curves to.")]
    progress: Callable[[Any], None] | None  # is called often, with an `engine.progress.Progress`


class RunOptions(MachineOptions, total=False):
    budget: Annotated[str | float, Help(MAIN, "Wall time for the whole command, such as 90s, 5m or 2h.", "5m")]
    out: Annotated[PathLike | None, Help(MAIN, "A new or empty folder for the run. By default, one under runs/.")]
    runtime: Annotated[str | None, Help(MACHINE, "Measure latency in onnxruntime, openvino, cuda, ncnn or litert.")]
    pretrained: Annotated[bool, Help(TRAINING, "Start from ImageNet weights, downloaded from huggingface.co.", True)]
    seed: Annotated[int, Help(TRAINING, "Seeds weights, augmentation and proposals.", 0)]
    recipe: Annotated[PathLike | Mapping[str, Any] | None, Help(TRAINING, "A YAML file of training settings.")]
    policy: Annotated[PathLike | Mapping[str, Any] | None, Help(SEARCH, "A YAML file of search settings.")]


class TrainOptions(RunOptions, DataOptions, total=False):
    metric: Annotated[
        str | None, Help(TRAINING, "count_mae in place of a detector's AP; recall_at_1 or accuracy to embed.")
    ]
    flips: Annotated[str, Help(TRAINING, "none, horizontal, vertical, both, or auto for those found safe.", "auto")]
    tiles: Annotated[str, Help(TRAINING, "on, off, or auto to cut images up if resizing would erase objects.", "auto")]
    teacher: Annotated[str, Help(TRAINING, "dinov2, a timm transformer, none, or auto where time allows.", "auto")]
    unlabelled: Annotated[PathLike | None, Help(TRAINING, "A folder of more images, for the best model to label.")]
    suppression: Annotated[str, Help(TRAINING, "nms, em-merger, or auto for the better on validation data.", "auto")]
    loss: Annotated[str | None, Help(TRAINING, "To embed: softmax, angular, center, sphereface, cosface or arcface.")]
    exclusive: Annotated[float | None, Help(TRAINING, "To embed: the weight of RegularFace's regulariser, such as 6.")]
    speckle: Annotated[bool, Help(DATA, "The images are recorded frames of laser speckle.", False)]
    transform: Annotated[str | None, Help(TRAINING, "For speckle: mean, autocovariance or spectrum.")]
    pictures: Annotated[bool | None, Help(DATA, "Keep thumbnails for the report. By default, not for embedders.")]


class SearchOptions(TrainOptions, total=False):
    max_latency: Annotated[str | float | None, Help(MAIN, "A hard limit for one image, such as 5ms.")]
    size: Annotated[str | tuple[int, int] | None, Help(SEARCH, "The largest input, as WxH.")]
    fixed_size: Annotated[bool, Help(SEARCH, "Give every model an input of just that size.", False)]
    target: Annotated[PathLike | None, Help(MACHINE, "A file from netwright profile: optimise for that machine.")]
    space: Annotated[str, Help(SEARCH, "auto, sm-nas, spinenet or auto-deeplab.", "auto")]
    strategy: Annotated[str, Help(SEARCH, "auto, evolution, surrogate, controller, random or differentiable.", "auto")]
    trials: Annotated[int | None, Help(SEARCH, "Try at most this many architectures. The budget is still spent.")]
    int8: Annotated[bool, Help(SEARCH, "Try int8 versions of the best models.", True)]
    modular_weights: Annotated[str | None, Help(SEARCH, "For sm-nas: inherit (the default), or scratch as published.")]
    relaxation: Annotated[str | None, Help(SEARCH, "For auto-deeplab: auto, exact as published, or sampled.")]
    long_skips: Annotated[bool, Help(SEARCH, "For auto-deeplab: add skip connections as in U-Net.", False)]
    stem: Annotated[str | None, Help(SEARCH, "For spinenet: auto, paper or pretrained.")]


def data_paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(each) for each in data]


def declared(group: Any) -> dict[str, tuple[Any, Help]]:
    """The type and the help of each option of a group that the command line has."""
    hints = get_type_hints(group, include_extras=True).items()
    return {name: (hint.__origin__, hint.__metadata__[0]) for name, hint in hints if hasattr(hint, "__metadata__")}


DEFAULTS = {name: help.default for name, (_, help) in declared(SearchOptions).items()}
