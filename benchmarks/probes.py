"""Makes the bundle of probe networks, or checks a profile on architectures that are not in it.

python benchmarks/probes.py bundle
netwright profile --out machine.json && python benchmarks/probes.py check machine.json
"""

import argparse
import functools
import io
import itertools
import json
import random
import tarfile
from pathlib import Path

import numpy as np
import onnx

from netwright.core.decisions import at_random
from netwright.core.images import PADDING
from netwright.data.statistics import Statistics
from netwright.deploy import profile
from netwright.deploy.export import portable, trace_onnx
from netwright.deploy.features import features
from netwright.deploy.timing import LatencyMeter
from netwright.nets.network import Builder, count_macs, count_params
from netwright.runtime.session import open_graph
from netwright.spaces.auto import AutoSpace
from netwright.spaces.auto_deeplab import AutoDeepLabSpace
from netwright.spaces.auto_image_level import AutoImageLevelSpace
from netwright.spaces.auto_segment import AutoSegmentSpace
from netwright.spaces.sm_nas import SmNasSpace
from netwright.spaces.spinenet import SpineNetSpace

MOST_MACS, MOST_PARAMS = 3e9, 8e6  # a slow target must get through the bundle too


def spaces(rng):
    """The default spaces have the larger share."""
    side, small = rng.choice((200, 320, 640, 1024)), rng.uniform(0.03, 0.15)
    data = Statistics(rng.choice((1, 1.33, 1.78)), side, small, 3 * small, 4 * small, 20, side, (1, 1, 1))
    thumbnails = Statistics(1, rng.choice((28, 32, 64, 224)), 1, 1, 1, 1, 224, (1, 1, 1))
    step_budget = rng.choice((1000, 4500, 20_000, 60_000))
    detectors, segmenters = AutoSpace(data, step_budget), AutoSegmentSpace(data, step_budget)
    return [
        *[detectors] * 4,
        *[segmenters] * 2,
        *[AutoImageLevelSpace("classify", thumbnails, step_budget)] * 2,
        SmNasSpace(data, step_budget),
        SpineNetSpace(rng.choice((detectors, segmenters)), step_budget),
        AutoDeepLabSpace(data, step_budget),
    ]


def drawn(seed):
    """Distinct architectures without end, each with its graph."""
    rng, seen = random.Random(seed), set()
    for turn in itertools.count():
        space = (options := spaces(rng))[turn % len(options)]
        architecture = rng.choice(space.seeds())
        for stage in space.stages:
            architecture = space.decide(architecture, stage, at_random(rng))
        classes = rng.choice((2, 3, 6, 11, 20, 80))
        network = Builder(classes).build(architecture)
        if architecture not in seen and count_params(network) < MOST_PARAMS and count_macs(network) < MOST_MACS:
            seen.add(architecture)
            graph = architecture.spec.load("training").build_graph(portable(network), classes)
            yield architecture, trace_onnx(graph, architecture.size, architecture.spec.outputs)


def emptied(graph):
    model = onnx.load_from_string(graph)
    inputs = [(node.op_type, place, name) for node in model.graph.node for place, name in enumerate(node.input)]
    zeros = {name for *use, name in inputs if use in (["Conv", 1], ["Gemm", 1], ["MatMul", 1], ["Gather", 0])}
    for tensor in model.graph.initializer:
        if tensor.name in zeros:
            tensor.raw_data = bytes(len(tensor.raw_data))
        elif len(tensor.dims) == 4:  # a decoupled kernel, which is divided by its norm
            tensor.raw_data = np.full(tensor.dims, 0.01, np.float32).tobytes()
    return model.SerializeToString()


def bundle(count):
    probes = [(architecture, emptied(graph)) for architecture, graph in itertools.islice(drawn(0), count)]
    index = [{"digest": each.digest, "size": each.size, "features": features(graph)} for each, graph in probes]
    files = {"index.json": json.dumps(index).encode()} | {f"{i}.onnx": graph for i, (_, graph) in enumerate(probes)}
    with tarfile.open(Path(profile.__file__).with_name(profile.BUNDLE), "w:xz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def check(file, count):
    known = profile.Profile.read(file)
    with tarfile.open(Path(profile.__file__).with_name(profile.BUNDLE)) as tar:
        probes = {entry["digest"] for entry in json.load(tar.extractfile(tar.next()))}
    runtime = "openvino" if "OpenVINO" in known.machine.runtime else "onnxruntime"
    meter, rows = LatencyMeter(), []
    for architecture, graph in itertools.islice((each for each in drawn(1) if each[0].digest not in probes), count):
        image = np.full((1, *architecture.size[::-1], 3), PADDING, np.uint8)
        call = functools.partial(open_graph(graph, known.machine.threads, runtime), image)
        rows.append((architecture, meter.measure_ms([call], 9) / meter.usual_ms, known.predict(graph)))
    meter.recalibrate()
    errors = []
    for architecture, ratio, predicted in rows:
        errors.append(abs(predicted / (ms := ratio * meter.usual_ms) - 1))
        print(f"{ms:7.2f} ms, predicted {predicted:7.2f}  {architecture.summary[:90]}")
    print(f"{count} unseen: median error {np.median(errors):.1%}, 90th percentile {np.quantile(errors, 0.9):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("bundle", "check"))
    parser.add_argument("file", type=Path, nargs="?")
    args = parser.parse_args()
    bundle(130) if args.action == "bundle" else check(args.file, 50)
