"""The GPU tests, then searches on the GPU, then the projected cost of the three published searches.

python benchmarks/gpu.py DATA... --out runs/gpu
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import torch
from projection import project

import netwright
from netwright.runs.store import Store


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--no-pretrained", dest="pretrained", action="store_false", help="for want of a network")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    files = [
        each
        for each in Path(__file__).parents[1].glob("tests/test_*.py")
        if re.search("DEVICES|mark.gpu", each.read_text())
    ]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", *files])
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    for data in args.data:
        run = netwright.search(
            data, budget=args.budget, out=args.out / data.name, pretrained=args.pretrained, threads=4
        )
        best, steps = run.models[-1], Store(run.path).fact("weights")["total_steps"]
        test = netwright.evaluate(best.path, data)[run.metric]
        print(f"{data.name}: {steps} steps, validation {best.score:.3f}, test {test:.3f}; {best.summary}", flush=True)
    project(args.out)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
