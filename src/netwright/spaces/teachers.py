"""The architectures at the accurate end of a front, which hold a foundation model."""

from netwright.core.architecture import Architecture
from netwright.core.foundation import FoundationBackbone
from netwright.spaces.base import Space

_WHOLE_SIDES = (224, 168, 140)  # for a classifier or an embedder
_LEAST_SIDE, _MOST_SIDE = 224, 644  # at which a transformer sees an image with boxes or masks, if time allows
_SHRINKING = (1, 0.85, 0.72, 0.6)


def teachers(model: str, space: Space) -> list[Architecture]:
    """Relatives of an `auto` space's first pretrained seed, the largest first."""
    seed = next(each for each in space.seeds() if each.backbone.source)
    if seed.image_level:
        alone, head = FoundationBackbone(model=model), seed.head.replace(grid=1)
        return [seed.replace(size=(side, side), backbone=alone, head=head) for side in _WHOLE_SIDES]
    assert seed.backbone.kind == "timm"
    side = max(seed.size)
    zoom = min(max(side, _LEAST_SIDE), _MOST_SIDE) / side
    beside = seed.backbone.replace(depths=(*seed.backbone.depths, 0)[: max(3, len(seed.backbone.depths))])
    return [
        seed.replace(backbone=FoundationBackbone(model=model, zoom=round(zoom * each, 2), beside=beside))
        for each in _SHRINKING
    ]
