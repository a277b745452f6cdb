"""RetinaNet's head (arXiv 1708.02002)."""

from torch import Tensor, nn

from netwright.core.parts import RetinaHead
from netwright.nets.anchors import RATIOS, anchors_of, by_anchor
from netwright.nets.layers import OVERLAP_PRIOR, PLAIN_LR_SCALE, RARE, output_conv, plain_conv


class Retina(nn.Module):
    """Class logits [N, anchors, classes], offsets [N, anchors, 4], the anchors, and with Soft-IoU its logits
    [N, anchors, 1]. All levels share the convolutions."""

    lr_scale = 0.4 * PLAIN_LR_SCALE  # towers of plain layers bear less still

    def __init__(self, spec: RetinaHead, strides: tuple[int, ...], width: int, classes: int) -> None:
        super().__init__()
        self._spec, self._strides, self._classes = spec, strides, classes
        anchors = len(spec.scales) * len(RATIOS)

        if spec.norm:
            self.lr_scale = 1.0

        def tower() -> nn.Module:
            inputs = [width] + [spec.width] * (spec.depth - 1)
            return _Tower(*(nn.Sequential(plain_conv(n, spec.width, 3), *norms()) for n in inputs))

        def norms() -> list[nn.Module]:
            return [nn.BatchNorm2d(spec.width) for _ in strides if spec.norm]

        self.class_tower, self.box_tower = tower(), tower()
        self.logits = output_conv(spec.width, anchors * classes, 3, bias=RARE)
        self.offsets = output_conv(spec.width, anchors * 4, 3)
        self.overlap = None
        if spec.soft_iou:
            self.overlap = nn.ModuleList([tower(), output_conv(spec.width, anchors, 3, bias=OVERLAP_PRIOR)])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        def read(tower: nn.Module, last: nn.Module, count: int) -> Tensor:
            return by_anchor([last(tower(x, level)) for level, x in enumerate(maps)], count)

        return [
            read(self.class_tower, self.logits, self._classes),
            read(self.box_tower, self.offsets, 4),
            anchors_of(maps, self._strides, self._spec.scales),
            *([read(self.overlap[0], self.overlap[1], 1)] if self.overlap else []),
        ]


class _Tower(nn.Sequential):
    """Each layer is a convolution, and then a norm for each level or none."""

    def forward(self, x: Tensor, level: int) -> Tensor:  # type: ignore[override]
        for layer in self:
            convolution, *norms = layer.children()
            x = (norms[level](convolution(x)) if norms else convolution(x)).relu_()
        return x
