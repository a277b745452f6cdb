"""A space of one architecture, which turns a search into plain training."""

import random

from netwright.core.architecture import Architecture
from netwright.core.decisions import Choose, Domain
from netwright.data.statistics import Statistics
from netwright.spaces.base import UNRESIZED
from netwright.spaces.sizing import Sizer


class FixedSpace(Domain[Architecture]):
    stages: tuple[str, ...] = ()

    def __init__(self, architecture: Architecture, statistics: Statistics, *, tiles: bool | None = None) -> None:
        """The architecture's input becomes a tile if resizing whole images to it would erase the objects."""
        tiles = False if architecture.image_level else tiles
        sizer = Sizer.of(
            statistics, max(architecture.size), tiles if tiles is not None or not architecture.tiling else True
        )
        if sizer.tiled != bool(architecture.tiling):
            tiling = sizer.tiling(max(sizer.clear_side, *architecture.size), architecture.size) if sizer.tiled else None
            architecture = architecture.replace(tiling=tiling)
        self._architecture = architecture
        self.sources = architecture.sources
        self.max_side = UNRESIZED if architecture.transform else sizer.most_side(sizer.side(architecture))

    def seeds(self) -> list[Architecture]:
        return [self._architecture]

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        return self._architecture

    def decide(self, relative: Architecture, stage: str, choose: Choose) -> Architecture:
        return self._architecture

    def shrink(self, architecture: Architecture, factor: float) -> Architecture | None:
        return None
