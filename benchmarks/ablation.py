"""The ablation of "Precise Detection in Densely Packed Scenes": with and without Soft-IoU, NMS and EM-Merger.

    python benchmarks/ablation.py DATA|shelves [--head retina]

Thresholds are chosen on the validation split. The figures are those of the ONNX files on the test split.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from harness import latencies, letterbox
from steps import MIRRORED, PRETRAINED, load_task, trained

from netwright.core.images import read_image
from netwright.core.parts import RetinaHead, octaves
from netwright.data.synthetic import write_shelves
from netwright.deploy.export import export_onnx
from netwright.runtime.session import open_session
from netwright.spaces.auto import AutoSpace
from netwright.tasks.detect.graph import Suppression
from netwright.training.device import prepared

OPTIONS = {
    "NMS": [Suppression("nms", overlap) for overlap in (0.3, 0.4, 0.5, 0.55, 0.6, 0.7)],
    "EM-Merger": [Suppression("em-merger", overlap, floor) for overlap in (0.3, 0.45, 0.6) for floor in (0.02, 0.1)],
}


def ablate(data, head, steps):
    task = load_task(data, PRETRAINED)
    dataset, statistics = task.dataset, task.statistics
    base = AutoSpace(statistics, 4000).seeds()[0]
    if head == "retina":
        scales = octaves(statistics.small * max(base.size) / base.neck.levels[0], 3, 0.5)
        base = base.replace(head=RetinaHead(width=32, depth=1, scales=scales))
    validation, test = (task.validator(dataset.split(name)) for name in ("val", "test"))
    frames = [letterbox(read_image(sample.path), base.size)[0][None] for sample in dataset.split("val")[:20]]
    rows, graphs = [], []
    for soft in (False, True):
        architecture = base.replace(head=base.head.replace(soft_iou=soft))
        network = trained(task, architecture, steps, 0, MIRRORED)
        for name, options in OPTIONS.items():
            option, scores = max(zip(options, validation.compare(network, options), strict=True), key=lambda p: p[1].ap)
            graphs.append(export_onnx(task.graph(network, option), base.size, dataset.spec.outputs))
            session = open_session(graphs[-1], torch.get_num_threads())
            found = test.scores(lambda x, s=session: s.run(None, {"images": x}), architecture)
            figures = found.summary(scores.best_threshold)
            rows.append(
                f"| {'Soft-IoU' if soft else 'Base'} + {name} at {option.overlap} | "
                + "".join(f"{figures[key]:.3f} | " for key in ("ap", "ap75", "ar300"))
                + "".join(f"{figures[key]:.2f} | " for key in ("count_mae", "count_rmse"))
            )
    print(base.summary, "\n| Method | AP | AP75 | AR300 | MAE | RMSE | ms |")
    for row, ms in zip(rows, latencies([(graph, frames) for graph in graphs]), strict=True):
        print(f"{row}{ms:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--head", choices=["dense", "retina"], default="dense")
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, prepared(torch.get_num_threads()):
        if args.data == Path("shelves"):
            args.data = Path(scratch, "shelves")
            write_shelves(args.data, {"train": 100, "val": 24, "test": 40}, size=(768, 576))
        ablate(args.data, args.head, args.steps)


if __name__ == "__main__":
    main()
