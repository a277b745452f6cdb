"""A network's deployable graph, without its task's data."""

from torch import nn

from netwright.nets.network import Network
from netwright.runtime import detections, segmentation, whole
from netwright.runtime.card import Thresholds
from netwright.tasks.detect.graph import Suppression, detector_graph
from netwright.tasks.segment.task import SegmenterGraph
from netwright.tasks.whole import WholeGraph


def deployed(network: Network, classes: int, chosen: Thresholds | None = None) -> tuple[nn.Module, tuple[str, ...]]:
    """The graph and the names of its outputs. `chosen` is a delivered detector's post-processing."""
    task = network.architecture.task
    if task == "detect":
        suppression = Suppression(chosen.suppression, chosen.nms_iou, chosen.graph_score) if chosen else None
        return detector_graph(
            network, classes, chosen.max_detections if chosen else 300, suppression
        ), detections.OUTPUTS
    if task == "segment":
        return SegmenterGraph(network).eval(), segmentation.OUTPUTS
    return WholeGraph(network).eval(), whole.EMBEDDER_OUTPUTS if task == "embed" else whole.CLASSIFIER_OUTPUTS
