"""What the recommended detector loses on the test split, when only a few validation images are there to choose by.

python benchmarks/recommendation.py RUN DATA
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import netwright
from netwright.core.pareto import Point, front
from netwright.data.reading import read_dataset
from netwright.runs.evidence import recommend
from netwright.tasks.assessment import resampling
from netwright.tasks.detect.metrics import Truth


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=15)
    parser.add_argument("--draws", type=int, default=50)
    args = parser.parse_args()
    entries, dataset = netwright.open_run(args.run).models, read_dataset(args.data)
    samples, test = (
        dataset.split("val"),
        {each.name: netwright.evaluate(each.path, args.data)["ap"] for each in entries},
    )
    found = {each: netwright.load(each.path).predict([s.path for s in samples], min_score=0) for each in entries}
    losses = []
    for rng in map(np.random.default_rng, range(args.draws)):
        some = rng.choice(len(samples), args.images, replace=False)
        truth = Truth([samples[i] for i in some], dataset.classes, 300)
        scores = {each: truth.score([found[each][i] for i in some]) for each in entries}
        points = {Point(each.latency_ms, scores[each].ap): each for each in entries}
        evidence = {
            points[point].name: SimpleNamespace(
                merit=point.score, resamples=scores[points[point]].resampled_ap(resampling(args.images))
            )
            for point in front(list(points))
        }
        losses.append(
            [max(test.values()) - test[name] for name in (recommend(evidence, args.images)[0], [*evidence][-1])]
        )
    print(
        "Points of test AP under the best model's: {:.2f} recommended, {:.2f} top scorer".format(
            *100 * np.mean(losses, 0)
        )
    )


if __name__ == "__main__":
    main()
