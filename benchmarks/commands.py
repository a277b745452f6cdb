"""Times each command and its Python call for every task, on synthetic data and on ten times as much.

    python benchmarks/commands.py --out DIR

Each task's model comes from a short search. A command's seconds include starting Python; a call's do not.
"""

import argparse
import shutil
import sys
import time
from pathlib import Path

from harness import run_measured

import netwright
from netwright.core.folders import is_image, list_files
from netwright.core.task_spec import TASKS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from darts import write_darts
from writers import write_blocks, write_patterns

_SIZE, _NAMES = (320, 240), [str(i) for i in range(20)]


def written(task, folder, count):
    """With `count` images in each split."""
    spec, counts = TASKS[task], dict.fromkeys(("train", "val"), count)
    folder = folder / f"{spec.labels}{'-open' * spec.open_set}-{count}"
    if folder.exists():
        return folder
    if spec.labels == "image":
        return write_patterns(folder, {"train": _NAMES[:10], "val": _NAMES[10 * spec.open_set :][:10]}, count // 10)
    return (
        write_darts(folder, counts, _SIZE)
        if spec.labels == "boxes"
        else write_blocks(folder, counts, _SIZE, masks=True)
    )


def jobs(task, run, data, out):
    """Each one's arguments, and its call."""
    folder = next(each for each in (data / "val", data / "images/val") if each.exists())
    images = list(filter(is_image, list_files(folder)))
    yield ["inspect", data, "--task", task], lambda: netwright.inspect(data, task=task)
    yield ["eval", run, data], lambda: netwright.evaluate(run, data)
    predict = ["predict", run, folder, "--json", *["--out", out] * (TASKS[task].labels == "masks")]
    yield predict, lambda: [each.to_dict() for each in netwright.load(run).stream(images)]
    if TASKS[task].advice:
        yield ["review", run, data], lambda: netwright.review(run, data)
        name = netwright.load(run).classes[-1]
        tune = ["tune", run, data, "--recall", 0.8, "--class", name, "--out", out]
        yield tune, lambda: netwright.tune(run, data, recall=0.8, classes=[name], out=out)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--images", type=int, default=30, help="in each split of the smaller data")
    parser.add_argument("--budget", default="40s")
    args = parser.parse_args()
    for task in args.tasks:
        run, out, cells = args.out / task, args.out / "scratch", {}
        if not run.exists():
            netwright.search(written(task, args.out, args.images), task=task, budget=args.budget, out=run)
        for count in (args.images, 10 * args.images):
            for command, call in jobs(task, run, written(task, args.out, count), out):
                shutil.rmtree(out, ignore_errors=True)
                seconds = run_measured(["-m", "netwright", *command], args.out / "log")["seconds"]
                shutil.rmtree(out, ignore_errors=True)
                start, _ = time.perf_counter(), call()
                cells.setdefault(command[0], []).append(f"{seconds:.1f} ({time.perf_counter() - start:.1f})")
        print(f"| {task} |", *(f"{name} {' / '.join(each)} |" for name, each in cells.items()), flush=True)


if __name__ == "__main__":
    main()
