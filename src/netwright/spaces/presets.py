"""Named architectures."""

from netwright.core.architecture import Architecture, DenseHead, PyramidNeck, TimmBackbone
from netwright.nets.families import FAMILIES


def _whole(family: str) -> Architecture:
    return Architecture(
        size=(320, 320),
        backbone=TimmBackbone(family=family, depths=FAMILIES[family].depths),
        neck=PyramidNeck(levels=(8, 16, 32), width=64),
        head=DenseHead(bins=16),
    )


PRESETS = {family: _whole(family) for family in FAMILIES}
