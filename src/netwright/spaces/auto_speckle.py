"""The `auto` space for speckle: plain networks on each transform of the frame, of which the first round keeps the best.

A fixed wall is learned from the frame itself. A changing one leaves only the grains' mean shape, which the
autocovariance and the spectrum show.
"""

from collections.abc import Sequence

from netwright.core.architecture import Architecture
from netwright.core.image_level import PlainBackbone
from netwright.core.speckle import TransformKind
from netwright.data.frames import Frames
from netwright.data.statistics import Statistics
from netwright.spaces.auto_image_level import AutoImageLevelSpace, Objective
from netwright.spaces.base import UNRESIZED


class AutoSpeckleSpace(AutoImageLevelSpace):
    def __init__(
        self,
        task: str,
        statistics: Statistics,
        step_budget: float,
        objectives: Sequence[Objective],
        frames: Frames,
        kinds: Sequence[TransformKind],
    ) -> None:
        super().__init__(task, statistics, step_budget, objectives[:1])
        self._frames, self._kinds = frames, kinds
        self.sources, self.max_side = [], UNRESIZED

    def seeds(self) -> list[Architecture]:
        seeds = []
        for kind in self._kinds:
            stages = ((16,), (32,), (64, 64), (128, 128)) if kind == "mean" else ((32,), (48, 48), (96, 96))
            plain = self._build(PlainBackbone(stages=stages, residual=True), (32, 32), 8)
            seeds.append(plain.replace(**self._frames.fields(kind)))
        return seeds
