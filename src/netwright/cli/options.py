"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ARCH_HELP = "A preset, an architecture JSON file, a model folder or a run."
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A data set's folder, or its YAML, JSON, CSV or NPZ file.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model folder, or a run for its recommended model.")]
Budget = Annotated[str, Option(help="Wall time for the whole command, such as 90s, 5m or 2h.")]
Out = Annotated[Path | None, Option(help="A new or empty folder for the run. By default, one under runs/.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Size = Annotated[str | None, Option(metavar="WxH", help="The input size, if not the architecture's own.")]
Format = Annotated[
    str | None, Option(help="coco, voc, yolo, sku110k, masks, folders, csv or npz, where the data holds several.")
]
Task = Annotated[str | None, Option(help="detect, segment, classify or embed, where several are possible.")]
LabelFrame = Annotated[
    str | None, Option(help="upright or stored: the frame of boxes on photos with an EXIF rotation.")
]
GroupBy = Annotated[
    str | None,
    Option(
        metavar="REGEX", help="Images whose names give the same match stay together when a validation split is made."
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[
    int | None,
    Option(help="CPU threads for training and timing. By default: all cores for training, up to 4 for timing."),
]
Workers = Annotated[int | None, Option(help="Processes that train at once. By default, one for each GPU.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS|local", help="Train on a Ray cluster, or start one here.")]
Runtime = Annotated[str, Option(help="onnxruntime, openvino or cuda.")]
TimingRuntime = Annotated[str | None, Option(help="Measure latency in onnxruntime (the default), openvino or cuda.")]
Images = Annotated[list[str] | None, Option(help="An image or a folder to use, in place of those that the run keeps.")]
Seed = Annotated[int, Option(help="Seeds weights, augmentation and proposals.")]
Pretrained = Annotated[bool, Option(help="Start from ImageNet weights, downloaded once from huggingface.co.")]
Flips = Annotated[str, Option(help="auto, none, horizontal, vertical or both. auto measures which are safe.")]
Metric = Annotated[
    str | None, Option(help="What models are chosen by: ap or count_mae to detect, recall_at_1 or accuracy to embed.")
]
ClassNames = Annotated[str | None, Option(help="For masks: a file that names their values, or names with commas.")]
Void = Annotated[str | None, Option(help="For masks: the value, colour or class that means unlabelled, or none.")]
Suppression = Annotated[str, Option(help="auto, nms or em-merger. auto chooses for each model on validation data.")]
Tiles = Annotated[str, Option(help="auto, on or off. auto cuts images into tiles where resizing would erase objects.")]
ClassDepth = Annotated[int | None, Option(help="For nested class folders: how many levels make up a class.")]
Loss = Annotated[str | None, Option(help="To embed: softmax, angular, center, sphereface, cosface or arcface.")]
Exclusive = Annotated[float | None, Option(help="To embed: the weight of RegularFace's regulariser, such as 6.")]
Threshold = Annotated[float | None, Option(help="The least cosine, in place of the one that is worked out.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Images, videos, or folders of them.")]
Speckle = Annotated[bool, Option("--speckle", help="The images are recorded speckle frames.")]
Transform = Annotated[str | None, Option(help="For speckle: mean, autocovariance or spectrum. By default, the best.")]
LabelColumn = Annotated[str | None, Option(help="For a CSV file: the title of the column of labels.")]
Pictures = Annotated[
    bool | None, Option(help="Thumbnails of a few validation images. By default yes, but never of identities.")
]
