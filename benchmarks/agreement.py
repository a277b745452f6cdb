"""Checks a run's figures on the test split: our AP against pycocotools', and each ONNX file against its torch weights.

python benchmarks/agreement.py RUN DATA
"""

import argparse
from pathlib import Path

import torch
from peer_detect import coco_ap
from safetensors.torch import load_file

import netwright
from netwright.core.images import read_image
from netwright.data.reading import read_dataset
from netwright.nets.network import Builder
from netwright.runtime.seams import join
from netwright.runtime.tiles import Layout
from netwright.tasks.detect.graph import Suppression, detector_graph


def torch_predictions(model, samples):
    card = model.card
    network = Builder(len(card.classes)).build(card.architecture)
    network.load_state_dict(load_file(model.path / "model.safetensors"))
    chosen = card.thresholds
    suppression = Suppression(chosen.suppression, chosen.nms_iou, chosen.graph_score)
    graph = detector_graph(network, len(card.classes), chosen.max_detections, suppression)
    for sample in samples:
        image = read_image(sample.path, card.resize.pixel_range)
        layout, parts = Layout.of(image.size, card.input_size, card.architecture.tiling), []
        for tile in layout.tiles:
            with torch.no_grad():
                outputs = [output.numpy() for output in graph(torch.from_numpy(layout.pixels(image, tile))[None])]
            parts.append(netwright.Detections.from_outputs(outputs, 0, tile.size, card.classes, card.class_ids))
        yield join(layout, parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    test = read_dataset(args.data).split("test")
    print(f"{'model':<24}{'netwright eval':>16}{'pycocotools: ONNX':>20}{'pycocotools: torch':>20}")
    for entry in netwright.open_run(args.run).models:
        model = netwright.load(entry.path)
        ours = netwright.evaluate(model, args.data, split="test")
        exported, original = (
            coco_ap(
                test, model.classes, [(each.boxes, each.scores, each.indices) for each in found], ours["max_detections"]
            )
            for found in (model.predict([sample.path for sample in test], min_score=0), torch_predictions(model, test))
        )
        print(f"{entry.name:<24}{ours['ap']:16.5f}{exported:20.5f}{original:20.5f}")


if __name__ == "__main__":
    main()
