"""The `auto` space for segmentation: the same backbones and pyramid, with one output level."""

import math
from typing import cast

from netwright.core.architecture import Architecture
from netwright.core.parts import STRIDES, MaskHead, PyramidNeck
from netwright.spaces.auto import WIDTHS, AutoSpace, Own, with_cut, with_levels
from netwright.spaces.edits import beside, cut_backbone


class AutoSegmentSpace(AutoSpace):
    """Sizes in the statistics are those of regions' thickness."""

    _accurate_from, _family_share = math.inf, 1.0
    _enlargement = 1.45  # pretrained features at stride 8 of an enlarged image beat those at stride 4 of the original

    def _seed_architecture(self) -> Own:
        small, large = (self._side * each for each in (self._statistics.small, self._statistics.large))
        finest, cut = 4 if small < 4 else 8, 16 if large < 160 else 32
        width = min(WIDTHS, key=lambda each: abs(each - {4: 32, 8: 48}[finest] * max(1, self._scale)))
        neck, backbone = PyramidNeck(levels=(finest,), width=width, context=2), cut_backbone(self.sources[0], cut)
        size = self.sizer.fields(self._side)
        return cast(Own, Architecture(task="segment", **size, backbone=backbone, neck=neck, head=MaskHead(grain=2)))

    def _cuts(self, a: Own) -> list[Own]:
        return [with_cut(a, cut) for cut in beside(a.backbone.cut, STRIDES[1:])]

    def _levels(self, a: Own) -> list[Own]:
        return [
            with_levels(a, level, level) for level in beside(a.neck.levels[0], STRIDES[:3]) if level <= a.backbone.cut
        ]

    def _heads(self, a: Own) -> list[Own]:
        assert a.head.kind == "mask"
        heads = a.head.replace(depth=0 if a.head.depth else 1), a.head.replace(grain=3 - a.head.grain)
        return [a.replace(head=head) for head in heads]
