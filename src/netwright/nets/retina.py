"""RetinaNet's head (arXiv 1708.02002)."""

from torch import Tensor, nn

from netwright.core.parts import RetinaHead
from netwright.nets.anchors import RATIOS, anchors_of, by_anchor
from netwright.nets.layers import OVERLAP_PRIOR, PLAIN_PACE, RARE, output_conv, plain_conv


class Retina(nn.Module):
    """Class logits [N, anchors, classes], offsets [N, anchors, 4] the anchors, and with Soft-IoU its logits
    [N, anchors, 1]. All levels share the weights."""

    pace = 0.4 * PLAIN_PACE  # towers of plain layers bear less still

    def __init__(self, spec: RetinaHead, strides: tuple[int, ...], width: int, classes: int) -> None:
        super().__init__()
        self._spec, self._strides, self._classes = spec, strides, classes
        anchors = len(spec.scales) * len(RATIOS)

        def tower() -> nn.Module:
            inputs = [width] + [spec.width] * (spec.depth - 1)
            return nn.Sequential(*(nn.Sequential(plain_conv(n, spec.width, 3), nn.ReLU(inplace=True)) for n in inputs))

        self.class_tower, self.box_tower = tower(), tower()
        self.logits = output_conv(spec.width, anchors * classes, 3, bias=RARE)
        self.offsets = output_conv(spec.width, anchors * 4, 3)
        self.overlap = None
        if spec.soft_iou:
            self.overlap = nn.Sequential(tower(), output_conv(spec.width, anchors, 3, bias=OVERLAP_PRIOR))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [
            by_anchor([self.logits(self.class_tower(x)) for x in maps], self._classes),
            by_anchor([self.offsets(self.box_tower(x)) for x in maps], 4),
            anchors_of(maps, self._strides, self._spec.scales),
            *([by_anchor([self.overlap(x) for x in maps], 1)] if self.overlap else []),
        ]
