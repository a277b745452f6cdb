"""A clock that moves only by fixed amounts of work, so that a budget is a number of steps and nothing waits."""

import math
import time
import timeit

from netwright.api import searching
from netwright.core.recipe import Recipe
from netwright.deploy.export import trace_onnx
from netwright.deploy.timing import LatencyMeter
from netwright.engine import calibration, evaluator
from netwright.training.bilevel import Bilevel
from netwright.training.trainer import Trainer

STEP = Trainer, "step"
COSTS = {
    STEP: 0.06,
    (Trainer, "recalibrate_batch_norm"): 0.4,
    (Bilevel, "step"): 0.5,
    (evaluator.Evaluator, "_to_onnx"): 0.3,
}


class QuickMeter(LatencyMeter):
    """The processor time of a few calls, which other processes hardly disturb."""

    def measure_ms(self, calls, turns):
        times = timeit.repeat(calls[0], timer=time.thread_time, number=1, repeat=3)
        return 1000 * min(times)


def install(patch):
    """Delivered files come from the quick exporter too."""
    now = [0.0]

    def costing(function, work):
        def call(*arguments, **options):
            now[0] += COSTS[work]
            return function(*arguments, **options)

        return call

    for owner, name in COSTS:
        patch.setattr(owner, name, costing(getattr(owner, name), (owner, name)))
    patch.setattr(searching, "clock", lambda: now[0])
    patch.setattr(calibration, "steps_per_second", lambda _: 15)
    patch.setattr(evaluator, "export_onnx", trace_onnx)
    patch.setattr(evaluator, "LatencyMeter", QuickMeter)


def _guess_latency(evaluator, architecture, **_):
    evaluator.timing_seconds = 0.3
    return (1 + int(architecture.digest[:2], 16) / 512) * math.prod(architecture.size) / 10_000


def hurry(patch):
    """For tests that ask nothing of scores or latencies: few steps on small batches, and a guess for each timing."""
    patch.setattr(evaluator.Evaluator, "measure_latency", _guess_latency)
    patch.setattr("netwright.training.trainer.has_bfloat16", lambda _: False)
    patch.setitem(COSTS, (Bilevel, "step"), 1.2)
    patch.setitem(COSTS, STEP, 0.25)
    patch.setattr(Recipe, "for_budget", lambda *_, **__: Recipe(batch_size=2, least_crop=64))
