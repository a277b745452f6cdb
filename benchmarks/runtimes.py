"""A run's most accurate float model and its int8 version, in ONNX Runtime and OpenVINO: test score and time.

python benchmarks/runtimes.py RUN DATA
"""

import argparse
import functools
import shutil
import tempfile
from pathlib import Path

import netwright
from netwright.api.measuring import sample_inputs
from netwright.data.reading import read_dataset
from netwright.deploy.timing import LatencyMeter
from netwright.runtime.session import open_graph, timing_threads


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    run, dataset, meter = netwright.open_run(args.run), read_dataset(args.data), LatencyMeter()
    best = [each for each in run.models if each.precision == "float32"][-1]
    inputs, _ = sample_inputs(netwright.load(best.path), [each.path for each in dataset.split("val")], 16)
    print(best.summary)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        int8 = shutil.copytree(best.path, Path(scratch, "int8"), ignore=shutil.ignore_patterns("*.onnx"))
        train = [each.path for each in dataset.split("train")]
        netwright.export(best.path, "onnx-int8", out=int8 / "model.onnx", images=train[:: len(train) // 24])
        for precision, folder in (("float32", best.path), ("int8", int8)):
            for runtime in ("onnxruntime", "openvino"):
                score = netwright.evaluate(netwright.load(folder, runtime=runtime), args.data)[run.metric]
                infer = open_graph(folder / "model.onnx", timing_threads(), runtime)
                ms = meter.measure_ms([functools.partial(infer, each) for each in inputs], 60)
                rows.append((precision, runtime, score, ms / meter.usual_ms))
    meter.recalibrate()
    for precision, runtime, score, ratio in rows:
        print(f"| {args.data.name} | {precision} | {runtime} | {score:.3f} | {ratio * meter.usual_ms:.2f} |")


if __name__ == "__main__":
    main()
