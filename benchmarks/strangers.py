"""How many strangers `identify` names, and how many members it recognises, by the gallery's size.

python benchmarks/strangers.py RUN DATA --sizes 5 50 500
"""

import argparse
from pathlib import Path

import numpy as np

import netwright
from netwright.data.reading import read_dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[5, 50, 500])
    parser.add_argument("--each", type=int, default=1, help="gallery images of an identity")
    parser.add_argument("--draws", type=int, default=20)
    args = parser.parse_args()
    model, samples = netwright.load(args.run), read_dataset(args.data).split("test")
    found, names = model.predict([each.source for each in samples]), np.array([str(each.labels[0]) for each in samples])
    for size in args.sizes:
        rows = []
        for rng in map(np.random.default_rng, range(args.draws)):
            members = rng.choice(np.unique(names), size, replace=False)
            entries = {name: rng.permutation(np.flatnonzero(names == name))[: args.each] for name in members}
            gallery = netwright.Gallery(model, {name: [samples[i].source for i in entries[name]] for name in entries})
            answers, inside = np.array([gallery.match(each).identity for each in found]), np.isin(names, members)
            queries = np.setdiff1d(np.flatnonzero(inside), list(entries.values()))
            rows.append(((answers != "unknown")[~inside].mean(), (answers == names)[queries].mean(), gallery.threshold))
        named, recognised, threshold = np.mean(rows, 0)
        print(
            f"{size} identities: {named:.1%} of strangers named ({np.max(rows, 0)[0]:.1%} in the worst draw), "
            f"{recognised:.1%} of members recognised, threshold {threshold:.3f}"
        )


if __name__ == "__main__":
    main()
