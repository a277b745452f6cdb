"""A run's most accurate fast float model in every format: test score and time.

python benchmarks/runtimes.py RUN DATA [--formats F...]
"""

import argparse
import functools
import importlib.util
import tempfile
from pathlib import Path

from harness import in_turns

import netwright
from netwright.api.measuring import sample_inputs
from netwright.data.reading import read_dataset
from netwright.deploy.exporters import EXPORTERS


def float_models(run):
    return [each for each in run.models if each.precision == "float32" and "dinov2" not in each.name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--formats", nargs="+", default=list(EXPORTERS))
    args = parser.parse_args()
    run = netwright.open_run(args.run)
    best, train = float_models(run)[-1], [each.path for each in read_dataset(args.data, task=run.task).split("train")]
    inputs, rows, calls = sample_inputs(netwright.load(best), train, 16)[0], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for format in (each for each in args.formats if each != "openvino" or importlib.util.find_spec(each)):
            done = netwright.export(best, format, out=Path(scratch, format), images=train)
            model = netwright.load(done["path"])
            rows.append((format, netwright.evaluate(model, args.data)[run.metric], done.get("note", "")))
            calls.append([functools.partial(model.graph, each) for each in inputs])
    print(best.summary)
    for (format, score, note), ms in zip(rows, in_turns(calls), strict=True):
        print(f"{format:<14} {run.metric} {score:.3f} {ms:6.2f} ms  {note}")


if __name__ == "__main__":
    main()
