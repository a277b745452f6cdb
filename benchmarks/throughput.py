"""Training's arithmetic as a share of this machine's convolution peak, and where a step's time goes.

python benchmarks/throughput.py DATA
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path

import torch
from steps import MIRRORED, PRETRAINED, load_task, start, take_steps
from torch.utils.flop_counter import FlopCounterMode

from netwright.core.machine import usable_cores
from netwright.spaces.auto import AutoSpace
from netwright.training.device import prepared, steps_per_second

KINDS = {
    "convolutions": "conv",
    "BatchNorm": "batch_norm",
    "activations": "clamp_min|threshold|hardswish|hardsigmoid",
    "resizing crops": "_aa",
    "optimiser": "adam|foreach|addcdiv|sqrt|lerp|vector_norm",
    "loss, copies and other small operations": "",
}


def peak_flops():
    """Of the fastest of a few large convolutions, in float32."""
    rates = []
    for channels, side in ((64, 56), (128, 28), (256, 28)):
        x, weight = (
            torch.randn(shape).contiguous(memory_format=torch.channels_last)
            for shape in ((16, channels, side, side), (channels, channels, 3, 3))
        )
        for _ in range(8):
            begun = time.perf_counter()
            torch.conv2d(x, weight, padding=1)
            rates.append(18 * channels * x.numel() / (time.perf_counter() - begun))
    return max(rates)


def backward_flops(output, x, weight, *settings, out_shape):
    """torch's own formula counts a depthwise kernel's gradient as if it were dense."""
    return 2 * output.numel() * weight[1:].numel() * sum(settings[-1][:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="of boxes")
    task = load_task(parser.parse_args().data, PRETRAINED)
    with prepared(usable_cores()):
        peak = peak_flops()
        architecture = AutoSpace(task.statistics, 300 * steps_per_second(torch.device("cpu"))).seeds()[0]
        trainer, learner = start(task, architecture, 0, MIRRORED)

        def seconds_each(steps):
            begun = time.monotonic()
            take_steps(trainer, learner, steps)
            return (time.monotonic() - begun) / steps

        seconds_each(60)
        seconds = seconds_each(200)
    with prepared(1):
        with FlopCounterMode(
            display=False, custom_mapping={torch.ops.aten.convolution_backward: backward_flops}
        ) as counter:
            seconds_each(1)
        with torch.profiler.profile() as profile:
            whole = 20e6 * seconds_each(20)
    rate, shares = counter.get_total_flops() / seconds, Counter()
    print(f"{architecture.summary}: {1 / seconds:.1f} steps a second, {rate / 1e9:.0f} GFLOP/s")
    print(f"That is {rate / peak:.0%} of the peak, {peak / 1e9:.0f} GFLOP/s. A step on one thread:")
    for event in profile.key_averages():
        kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, event.key))
        shares[kind] += event.self_cpu_time_total / whole
    for kind, share in (*shares.most_common(), ("Python", 1 - shares.total())):
        print(f"  {share:4.0%} {kind}")


if __name__ == "__main__":
    main()
