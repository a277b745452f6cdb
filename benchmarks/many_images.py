"""Reading and searching 10,000 and 100,000 synthetic images.

python benchmarks/many_images.py --out runs/many
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import run_measured

from netwright.data.synthetic import write_shelves
from netwright.runs.store import Store


def write(folder, count):
    if not folder.exists():
        write_shelves(folder, {"train": count * 95 // 100, "val": count * 5 // 100}, size=(256, 160))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--budget", default="150s")
    args = parser.parse_args()
    folders = {count: args.out / str(count) for count in (10_000, 100_000)}
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(write, folders.values(), folders))
    for count, data in folders.items():
        print(
            count, "inspect:", run_measured(["-m", "netwright", "inspect", data], args.out / f"{count}.log"), flush=True
        )
    run = args.out / "run"
    print(
        "search:",
        run_measured(["-m", "netwright", "search", data, "--budget", args.budget, "--out", run], args.out / "log"),
    )
    store = Store(run)
    print(f"training started after {store.trials()[0].events[0].seconds:.0f} s;", store.fact("front")["seconds"])


if __name__ == "__main__":
    main()
