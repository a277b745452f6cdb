"""The pretrained networks that backbones are cut from. All their weights are under the Apache 2.0 licence."""

from dataclasses import dataclass

from netwright.core.codes import Code
from netwright.core.foundation import DINOV2


@dataclass(frozen=True)
class Family:
    timm_name: str
    depths: tuple[int, int, int, int]  # removable blocks at strides 4, 8, 16 and 32
    effort: float  # roughly the time of a training step on a CPU, relative to mobilenetv4's
    block: str | None = None  # of a ResNet, as an SM-NAS string names it

    @property
    def image_level_lr_scale(self) -> float:
        """Its share of the learning rate in a classifier or an embedder, which needs its last features nearly as they
        are. These ResNets have large weights, and bear more."""
        return 0.4 if self.block else 0.1

    @property
    def code(self) -> Code | None:
        """The string that spells a ResNet, given a 7 x 7 stem."""
        first, *others = self.depths
        stages = ["1" * (first + (self.block != "basicblock")), *("2" + "1" * depth for depth in others)]
        return Code(self.block, 64, "-".join(stages)) if self.block else None


FAMILIES = {
    "mobilenetv4": Family("mobilenetv4_conv_small.e2400_r224_in1k", (0, 0, 5, 5), 1.0),
    "mobilenetv3": Family("mobilenetv3_small_100.lamb_in1k", (0, 1, 3, 2), 0.8),
    "mobilenetv3-large": Family("mobilenetv3_large_100.ra_in1k", (2, 2, 4, 2), 2.2),
    "mobilenetv2": Family("mobilenetv2_100.ra_in1k", (1, 2, 5, 2), 2.6),
    "resnet18": Family("resnet18.a1_in1k", (2, 1, 1, 1), 2.8, "basicblock"),
    "resnet34": Family("resnet34.a1_in1k", (3, 3, 5, 2), 5.5, "basicblock"),
    "resnet50": Family("resnet50.a1_in1k", (2, 3, 5, 2), 9.0, "bottleneck"),
    "resnext50": Family("resnext50_32x4d.a1_in1k", (2, 3, 5, 2), 12.0, "Xbottleneck"),
    "resnet101": Family("resnet101.a1_in1k", (2, 3, 22, 2), 16.0, "bottleneck"),
    "resnext101": Family("resnext101_32x4d.gluon_in1k", (2, 3, 22, 2), 21.0, "Xbottleneck"),
}
SPARE = "resnet50", "resnet101"  # which the space `auto` goes without, if their weights cannot be had
_DINOV2 = "vit_small_patch14_dinov2.lvd142m"


def timm_name(source: str) -> str:
    """Of a family, or of a foundation model."""
    return FAMILIES[source].timm_name if source in FAMILIES else _DINOV2 if source == DINOV2 else source
