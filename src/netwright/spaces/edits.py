"""Small edits of architectures that several spaces make."""

from collections.abc import Sequence

from netwright.core.parts import STRIDES, TimmBackbone
from netwright.nets.families import FAMILIES


def beside(value: int, options: Sequence[int]) -> list[int]:
    """The nearest of the sorted `options` on either side."""
    return [each for each in options if each < value][-1:] + [each for each in options if each > value][:1]


def cut_backbone(family: str, cut: int, depths: tuple[int, ...] = ()) -> TimmBackbone:
    """Stages that `depths` lacks come whole."""
    return TimmBackbone(
        family=family, depths=(depths + FAMILIES[family].depths[len(depths) :])[: STRIDES.index(cut) + 1]
    )


def other_depths(backbone: TimmBackbone) -> list[TimmBackbone]:
    depths, most = backbone.depths, FAMILIES[backbone.family].depths
    return [
        backbone.replace(depths=(*depths[:i], depth + change, *depths[i + 1 :]))
        for i, depth in enumerate(depths)
        for change in (-3, -2, -1, 1, 2)
        if 0 <= depth + change <= most[i]
    ]
