"""Our Faster R-CNN and RetinaNet beside torchvision's: ResNet-50 with an FPN, 80 classes, every layer trained.

python benchmarks/detectors.py [--size 512x384] [--device cuda]
"""

import argparse
import statistics
import time

import torch
from torchvision.models import detection

from netwright.core.units import parse_size
from netwright.deploy.export import export_onnx
from netwright.nets.network import Builder, count_params, normalise
from netwright.runtime.session import open_session
from netwright.spaces.presets import PRESETS
from netwright.tasks.detect.anchor_losses import retina_loss, two_stage_loss
from netwright.tasks.detect.graph import detector_graph
from netwright.tasks.detect.targets import Targets
from netwright.training.device import prepared
from netwright.training.sharing import SharedWeights

BATCH, OBJECTS, CLASSES = 2, 8, 80


def theirs(name, size, pixels, boxes, labels):
    options = {"weights_backbone": None, "min_size": min(size), "max_size": max(size)}
    if name == "retinanet":
        model = detection.retinanet_resnet50_fpn(num_classes=CLASSES, **options)
    else:
        proposals = {"rpn_pre_nms_top_n_train": 1000, "rpn_post_nms_top_n_train": 1000}
        model = detection.fasterrcnn_resnet50_fpn(num_classes=CLASSES + 1, **options, **proposals)
    model.to(pixels.device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-9, fused=True)
    images = list(pixels.permute(0, 3, 1, 2) / 255)
    targets = [{"boxes": each, "labels": named} for each, named in zip(boxes, labels, strict=True)]
    for module in model.modules():  # as ours starts; otherwise untrained boxes fly apart, and leave little to do
        if hasattr(module, "bn3"):
            torch.nn.init.zeros_(module.bn3.weight)

    def step():
        optimiser.zero_grad()
        sum(model.train()(images, targets).values()).backward()
        optimiser.step()

    return model, step, torch.no_grad()(lambda: model.eval()(images[:1]))


def ours(name, size, pixels, boxes, labels):
    device = pixels.device
    network = Builder(CLASSES).build(PRESETS[name].replace(size=size))
    session = open_session(
        export_onnx(detector_graph(network, CLASSES, 300), size, network.architecture.spec.outputs),
        torch.get_num_threads(),
    )
    network.to(device, memory_format=torch.channels_last)
    weights, graph = SharedWeights(), detector_graph(network, CLASSES, 300)
    weights.adopt(network)
    optimiser, owners = weights.optimiser(network), torch.arange(BATCH).repeat_interleave(OBJECTS)
    fields = boxes.flatten(0, 1), labels.flatten(), owners, torch.empty(0, 5), torch.ones(CLASSES)
    targets = Targets(*(field.to(device) for field in fields), size, torch.Generator(device))

    def step():
        maps = network.train().features(normalise(pixels))
        if name == "retinanet":
            optimiser.update(optimiser.gradients(sum(retina_loss(network.head(maps), targets).values())), 1e-9)
        else:
            optimiser.update(optimiser.gradients(sum(two_stage_loss(network.head, maps, targets).values())), 1e-9)

    feed = {"images": pixels[:1].cpu().numpy()}
    return network, step, torch.no_grad()(lambda: graph.eval()(pixels[:1])), lambda: session.run(None, feed)


def in_turns(jobs, turns):
    """Median milliseconds, after one turn to warm up."""
    times = [[] for _ in jobs]
    for _ in range(turns + 1):
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            taken.append(1000 * (time.perf_counter() - start))
    return [round(statistics.median(taken[1:])) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_size, default=(512, 384))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    torch.manual_seed(0)
    pixels = torch.randint(0, 256, (BATCH, *args.size[::-1], 3), dtype=torch.uint8)
    low, sides = torch.rand(2, BATCH, OBJECTS, 2) * torch.tensor(args.size) / 2.2
    inputs = pixels, torch.cat([low, low + sides + 16], 2), torch.randint(1, CLASSES, (BATCH, OBJECTS))
    with prepared(torch.get_num_threads()):
        for name in ("faster-rcnn", "retinanet"):
            own, peer = (make(name, args.size, *(each.to(args.device) for each in inputs)) for make in (ours, theirs))
            print(name, "parameters, ours and torchvision's:", count_params(own[0]), count_params(peer[0]))
            print("  training step, ms:", *in_turns([own[1], peer[1]], args.turns))
            print("  inference, ms, and then our ONNX file's:", *in_turns([own[2], peer[2], own[3]], args.turns))


if __name__ == "__main__":
    main()
