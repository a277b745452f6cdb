"""Kills searches at random moments, resumes them, and checks that nothing was lost or repeated.

python benchmarks/kills.py --out runs/kills --boxes DATA --masks DATA --classes DATA --faces DATA
"""

import argparse
import itertools
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import netwright
from netwright.runs.store import Store

SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]
SECOND_LIVES = ("added to widen the front", "shrunk to the latency limit")


def command(*words):
    return subprocess.Popen(
        [sys.executable, "-m", "netwright", *map(str, words)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def history(run):
    trials = Store(run).trials() if (run / "run.sqlite").exists() else []
    return {trial.id: (trial.architecture, trial.events) for trial in trials}


def position(run):
    return Store(run).fact("position", {}) if (run / "run.sqlite").exists() else {}


def survive(data, run, budget, options, kills, rng, speed=1, command=command):
    """Returns the stage and the signal of each kill that came before the run's end. `speed` is its clock's."""
    moments, made, before, announced = sorted(rng.uniform(0, budget) for _ in range(kills)), [], [], []
    for moment in [*moments, None]:
        begun, spent = (run / "run.sqlite").exists(), sum(position(run).get("seconds", {}).values())
        process = command(*(("resume", run) if begun else ("search", data, "--budget", budget, "--out", run, *options)))
        try:
            log = process.communicate(timeout=moment and max(moment - spent, rng.uniform(0.3, 9)) / speed)[1]
            assert process.returncode == 0, log
        except subprocess.TimeoutExpired:
            process.send_signal(sent := rng.choice(SIGNALS))
            log = process.communicate()[1]
            assert process.returncode in (0, 130, -sent), log
            made += [(position(run).get("stage", "setup"), sent.name)] * bool(process.returncode)
        assert "Traceback" not in log or not begun, log
        announced += re.findall(r"trial (\d+) \(.*\) (promoted|pruned|failed|delivered): (.*)", log)
        before.append(history(run))
        assert sum(position(run).get("seconds", {}).values()) >= spent
        if process.returncode == 0:
            break
    check(netwright.open_run(run), before, announced)
    return made


def check(run, snapshots, announced):
    final = history(run.path)
    for snapshot in snapshots:
        for number, (architecture, events) in snapshot.items():
            assert (final[number][0], final[number][1][: len(events)]) == (architecture, events), f"lost {number}"
    recorded = Counter((str(n), event.state, event.reason) for n, (_, events) in final.items() for event in events)
    assert not Counter(announced) - recorded, "an announced result was lost"
    floats = [trial for trial in run.trials if trial.stage != "int8"]
    assert len({trial.architecture for trial in floats}) == len(floats), "an architecture has two trials"
    for trial in run.trials:
        assert trial.state in ("pruned", "failed", "delivered"), trial
        starts = [each.round for each in trial.events if each.state == "started" and each.reason not in SECOND_LIVES]
        promotions = [each.round for each in trial.events if each.state == "promoted"]
        assert len(set(starts)) == len(starts) and len(set(promotions)) == len(promotions), f"repeated: {trial}"
    assert run.finished and sum(trial.state == "delivered" for trial in run.trials) == len(run.models)
    for a, b in itertools.pairwise(run.models):
        assert a.latency_ms < b.latency_ms and a.score < b.score
    for entry in run.models:
        assert netwright.load(entry.path).predict(np.zeros((64, 64, 3), np.uint8)) is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("out", "boxes", "masks", "classes", "faces"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--budget", type=int, default=80)
    args = parser.parse_args()
    searches = itertools.cycle([
        (args.boxes, ()),
        (args.boxes, ("--space", "sm-nas")),
        (args.masks, ("--space", "auto-deeplab")),
        (args.masks, ("--space", "spinenet", "--strategy", "controller")),
        (args.masks, ("--strategy", "surrogate")),
        (args.classes, ("--strategy", "random")),
        (args.faces, ()),
        (args.boxes, ("--space", "spinenet")),
        (args.masks, ("--space", "auto-deeplab", "--strategy", "evolution")),
        (args.boxes, ("--strategy", "controller", "--max-latency", "3ms")),
    ])  # fmt: skip
    numbers, made = itertools.count(), []

    def work():
        while len(made) < args.kills:
            number, (data, options) = next(numbers), next(searches)
            run, start = args.out / str(number), time.monotonic()
            made.extend(kills := survive(data, run, args.budget, (*options, "--threads", 1), 5, random.Random(number)))
            done, seconds = netwright.open_run(run), time.monotonic() - start
            print(
                data.name,
                *options,
                f"{len(kills)} kills, {len(done.trials)} trials, {len(done.models)} models,",
                end=" ",
            )
            print(
                f"best {done.models[-1].score:.3f}, {sum(done.seconds.values()):.0f} s spent of {seconds:.0f}",
                flush=True,
            )

    with ThreadPoolExecutor(2) as pool:
        for worker in [pool.submit(work), pool.submit(work)]:
            worker.result()
    print(len(made), "kills, all survived:", *(dict(Counter(each)) for each in zip(*made, strict=True)))


if __name__ == "__main__":
    main()
