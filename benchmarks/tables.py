"""Search strategies on tabular NAS benchmarks, through `netwright.optimize`, beside Optuna's samplers.

python benchmarks/tables.py macro DATA --plot docs/strategies.svg
python benchmarks/tables.py cells DATA

DATA holds nas-bench-macro/, channel-bench-macro/ and nas-bench-201/.
"""

import argparse
import csv
import gzip
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

import netwright
from netwright.core.pareto import Point, hypervolume

TABLES = {
    "nas-bench-macro": "nas-bench-macro/cifar10.csv.gz",
    "channel: mobilenet": "channel-bench-macro/mobilenet.csv.gz",
    "channel: resnet": "channel-bench-macro/resnet.csv.gz",
}
OURS = ("surrogate", "surrogate, cost learned", "evolution", "controller", "random")
PEERS = ("Optuna TPE", "Optuna NSGA-II")
MARKS = (25, 50, 100)


@cache
def read(path):
    """Each architecture's decisions and its point. Widths are numbers, and operators are names."""
    with gzip.open(path, "rt") as file:
        rows = list(csv.DictReader(file))
    if "accuracy" in rows[0]:
        return {tuple(re.findall(r"(\w+)~", row["arch"])): Point(1, float(row["accuracy"])) for row in rows}
    kind = int if "channel" in path.parent.name else str
    return {tuple(map(kind, row["arch"])): Point(float(row["flops"]), float(row["mean_acc"])) for row in rows}


def ours(table, options, strategy, trials, seed):
    def space(choose):
        return tuple(choose(f"layer {i}", each) for i, each in enumerate(options))

    if strategy.endswith("learned"):
        study = netwright.optimize(space, lambda a: table[a][::-1], trials=trials, strategy="surrogate", seed=seed)
    else:
        objective, cost = (lambda a: table[a].score), (lambda a: table[a].cost)
        study = netwright.optimize(space, objective, cost=cost, trials=trials, strategy=strategy, seed=seed)
    return [trial.value for trial in study.trials]


def peer(table, options, name, trials, seed):
    """Only distinct evaluations count. A repeated one is answered for nothing."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = optuna.samplers
    sampler = (
        samplers.TPESampler(multivariate=True, seed=seed)
        if "TPE" in name
        else samplers.NSGAIISampler(population_size=16, seed=seed)
    )
    study, seen = optuna.create_study(directions=["minimize", "maximize"], sampler=sampler), {}
    while len(seen) < trials:
        trial = study.ask()
        code = tuple(
            trial.suggest_int(str(i), each[0], each[-1])
            if isinstance(each[0], int)
            else trial.suggest_categorical(str(i), each)
            for i, each in enumerate(options)
        )
        seen[code] = None
        study.tell(trial, (np.log(table[code].cost), table[code].score))
    return list(seen)


def run(path, strategy, trials, seed):
    table = read(path)
    options = [sorted(set(column)) for column in zip(*table, strict=True)]
    start = time.perf_counter()
    codes = (peer if strategy in PEERS else ours)(table, options, strategy, trials, seed)
    return [table[code] for code in codes], time.perf_counter() - start


def runs(pool, path, strategy, trials, seeds):
    points, seconds = zip(
        *(each.result() for each in [pool.submit(run, path, strategy, trials, s) for s in seeds]), strict=True
    )
    return points, 1000 * np.mean(seconds) / trials


def macro(pool, args, seeds):
    """The percentage of the true front's hypervolume that is missed: the median over seeds."""
    curves = {}
    for name, file in TABLES.items():
        everything = list(read(args.data / file).values())
        reference = Point(max(p.cost for p in everything), np.percentile([p.score for p in everything], 1))
        whole = hypervolume(everything, reference)
        for strategy in args.strategies or (*OURS, *PEERS):
            found, ms = runs(pool, args.data / file, strategy, args.trials or MARKS[-1], seeds)
            missed = [
                [100 - 100 * hypervolume(each[: n + 1], reference) / whole for n in range(len(each))] for each in found
            ]
            curves[name, strategy] = curve = np.median(missed, 0)
            marks = " / ".join(f"{curve[n - 1]:.1f}" for n in MARKS if n <= len(curve))
            print(f"{name:<20}{strategy:<26}{marks:<22}{ms:6.1f} ms a trial", flush=True)
    if args.plot:
        plot(curves, args.plot)


def plot(curves, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((11, 3.6), layout="constrained")
    axes = dict(zip(TABLES, figure.subplots(1, len(TABLES), sharey=True), strict=True))
    for (name, strategy), curve in curves.items():
        axes[name].plot(range(5, len(curve) + 1), curve[4:], "--" if strategy in PEERS else "-", label=strategy)
        axes[name].set(title=name, xlabel="distinct evaluations", ylim=(0, 45))
    figure.axes[0].set_ylabel("hypervolume missed, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def cells(pool, args, seeds):
    """The best accuracy found, over seeds."""
    path, trials = args.data / "nas-bench-201/cifar10.csv.gz", args.trials or 500
    top = max(point.score for point in read(path).values())
    for strategy in args.strategies or ("controller", "evolution", "random"):
        found, ms = runs(pool, path, strategy, trials, seeds)
        best = np.array([max(point.score for point in each) for each in found])
        print(
            f"{strategy:<12} mean {best.mean():.3f} +- {best.std(ddof=1) / len(best) ** 0.5:.3f}, "
            f"worst {best.min():.2f}; {(best == top).sum()} of {len(best)} found the best, {top}; {ms:.1f} ms a trial",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["macro", "cells"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--strategies", nargs="+", choices=[*OURS, *PEERS])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the workers: one seed on each core
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        (macro if args.what == "macro" else cells)(pool, args, range(args.first_seed, args.first_seed + args.seeds))


if __name__ == "__main__":
    main()
