"""The time of `netwright --help`, and of a new process that loads a model and predicts once.

python benchmarks/start_up.py RUN IMAGE
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

PREDICT = "import netwright, sys; netwright.load(sys.argv[1]).predict(sys.argv[2]); assert 'torch' not in sys.modules"


def median_seconds(*command):
    times = []
    for _ in range(15):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    print(f"--help: {median_seconds(Path(sys.executable).with_name('netwright'), '--help'):.3f} s")
    print(f"load and predict: {median_seconds(sys.executable, '-c', PREDICT, *sys.argv[1:]):.3f} s")
