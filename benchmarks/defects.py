"""How many defective test images each of a run's segmenters finds, and how many sound ones it raises an alarm on.

    python benchmarks/defects.py RUN DATA

Every class but the first is a defect. One counts as found if a predicted pixel lies on it.
"""

import argparse
from pathlib import Path

import numpy as np

import netwright
from netwright.data.reading import read_dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    samples = read_dataset(args.data).split("test")
    truths = [each.mask.read() > 0 for each in samples]
    for entry in netwright.open_run(args.run).models:
        masks = (found.mask > 0 for found in netwright.load(entry.path).stream(each.path for each in samples))
        rows = [(truth.any(), (mask & truth).any(), mask.any()) for mask, truth in zip(masks, truths, strict=True)]
        defective, hit, alarm = np.array(rows).T
        print(
            f"{entry.name:<32}val mIoU {entry.score:.3f} {entry.latency_ms:7.2f} ms: found {hit.sum()} of "
            f"{defective.sum()}, false alarms on {alarm[~defective].sum()} of {(~defective).sum()}"
        )


if __name__ == "__main__":
    main()
