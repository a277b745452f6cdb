"""A clock that moves only by fixed amounts of work, so that a budget is a number of steps and nothing waits.

Run as a script, it is the `netwright` command on that clock.
"""

import pytest

from netwright.api import searching
from netwright.cli.main import main
from netwright.deploy.export import trace_onnx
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


def install(patch):
    """Delivered files come from the quick exporter too. `real_exporter` undoes that."""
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


if __name__ == "__main__":
    install(pytest.MonkeyPatch())
    main()
