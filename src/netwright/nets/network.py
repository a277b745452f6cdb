"""Builds networks from architectures, and counts their size."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from netwright.core.architecture import AnyBackbone, Architecture
from netwright.core.errors import InputError
from netwright.core.images import PADDING, SPREAD, Size
from netwright.nets.backbones import Backbone, Donor
from netwright.nets.coded import CodedNet
from netwright.nets.decoupled import decouple
from netwright.nets.dense_head import Head
from netwright.nets.families import FAMILIES
from netwright.nets.foundation import FoundationNet, Transformer
from netwright.nets.fpn import Fpn, LastMap
from netwright.nets.image_level_heads import Classifier, Direct, Embedder
from netwright.nets.mask_head import AsppDecoder, PixelClassifier
from netwright.nets.plain import PlainNet
from netwright.nets.pyramid import Pyramid
from netwright.nets.regions import Regions
from netwright.nets.remap import remap
from netwright.nets.retina import Retina
from netwright.nets.seeding import seeded
from netwright.nets.spine import Endpoints, PermutedNeck, SpineNet
from netwright.nets.standardising import use_group_norm
from netwright.nets.trellis.decoded import TrellisNet

_NECKS: dict[str, Callable[..., nn.Module]] = {
    "pyramid": Pyramid,
    "fpn": Fpn,
    "none": LastMap,
    "aspp": AsppDecoder,
    "spine": PermutedNeck,
    "endpoints": Endpoints,
    "direct": Direct,
}
_HEADS: dict[str, Callable[..., nn.Module]] = {
    "dense": Head,
    "retina": Retina,
    "rcnn": Regions,
    "mask": PixelClassifier,
    "class": Classifier,
    "embed": Embedder,
}
IDENTITIES = "head.identities"  # an embedder's loss, with its class vectors
_LARGE_INPUT = 500_000  # pixels, from which shapes alone are quicker to follow than values
_MOST_PARAMETERS = 1_000_000_000
type Inputs = Tensor | list[Tensor]  # normalised images, or the backbone's maps where those are at hand already


def normalise(images: Tensor) -> Tensor:
    """[N, H, W, 3] from 0 to 255 to a network's input, [N, 3, H, W] in channels-last memory."""
    return (images.permute(0, 3, 1, 2).float() - PADDING) * (1 / SPREAD)


class Network(nn.Module):
    batch_share = 1.0  # of the usual batch that it takes outside training steps; less once the memory has run out

    def __init__(
        self,
        architecture: Architecture,
        backbone: Backbone,
        neck: nn.Module,
        head: nn.Module,
        branch: nn.Module | None = None,
    ) -> None:
        """`branch` makes the maps from which a detector's boxes get their shapes."""
        super().__init__()
        self.architecture, self.backbone, self.neck, self.head = architecture, backbone, neck, head
        self.branch = branch

    def forward(self, x: Inputs) -> list[Tensor]:
        """The head's outputs, and then any branch's two maps."""
        levels, maps = self.fork(x)
        return [*self.head(levels), *maps]

    def features(self, x: Inputs) -> list[Tensor]:
        return self.neck(x if isinstance(x, list) else self.backbone(x))

    def fork(self, x: Inputs) -> tuple[list[Tensor], list[Tensor]]:
        """The neck's levels, and any branch's maps."""
        levels = self.features(stages := x if isinstance(x, list) else self.backbone(x))
        return levels, self.branch(stages, levels) if self.branch else []

    def split(self, outputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Its outputs, as the head's and the branch's."""
        return (outputs[:-2], outputs[-2:]) if self.branch else (outputs, [])


class Builder:
    """Families that `weights` names start from those files, and the others from random weights. `start` has tensors
    that take the place of both, in any network but `teacher`."""

    def __init__(
        self,
        classes: int,
        weights: Mapping[str, Path] | None = None,
        seed: int = 0,
        start: Mapping[str, Tensor] | None = None,
        teacher: Architecture | None = None,
    ) -> None:
        self.classes, self._weights, self._seed, self._start = classes, weights or {}, seed, start or {}
        self._teacher = teacher
        self._donors: dict[tuple[str, Path | None], Donor] = {}

    def build(self, architecture: Architecture) -> Network:
        with seeded(self._seed):
            backbone = self._backbone(architecture.backbone, architecture.size)
            if (
                architecture.image_level
                and (source := architecture.backbone.source) in FAMILIES
                and (source in self._weights or self._start)
            ):
                backbone.lr_scale = FAMILIES[source].image_level_lr_scale
            if architecture.operator:
                decouple(backbone, **dict(architecture.operator))
        with seeded(self._seed):
            spec = architecture.neck
            neck = _NECKS[spec.kind](spec, backbone.strides, backbone.channels)
            levels, width = spec.levels or backbone.strides[-1:], spec.width or backbone.channels[-1]
            head = _HEADS[architecture.head.kind](architecture.head, levels, width, self.classes)
            kind, stages = architecture.spec.load("branch"), dict(zip(backbone.strides, backbone.channels, strict=True))
            branch = kind and kind(architecture, stages, self.classes)
        network = Network(architecture, backbone, neck, head, branch).eval()
        remap(network, {} if architecture == self._teacher else self._start)
        return network

    def _backbone(self, spec: AnyBackbone, size: Size) -> Backbone:
        if spec.kind == "foundation":
            transformer = Transformer(spec.model, self._weights.get(spec.model), size, spec.zoom)
            return FoundationNet(transformer, self._backbone(spec.beside, size) if spec.beside else None)
        if spec.kind == "plain":
            return PlainNet(spec)
        if spec.kind == "spine":
            return SpineNet(spec)
        if spec.kind == "trellis":
            return TrellisNet(spec)
        backbone: Backbone
        weights = self._weights.get(spec.source or "")
        if spec.kind == "coded":
            backbone = CodedNet(spec)
            if weights:
                backbone.inherit(load(weights.read_bytes()))
        else:
            if (spec.family, weights) not in self._donors:
                self._donors[spec.family, weights] = Donor(spec.family, weights)
            backbone = self._donors[spec.family, weights].cut(spec)
        if spec.norm == "group":
            use_group_norm(backbone)
        return backbone


def require_buildable(architecture: Architecture, classes: int) -> None:
    """Counts parameters without making them."""
    with torch.device("meta"):
        count = sum(each.numel() for each in Builder(classes).build(architecture).parameters())
    if count > _MOST_PARAMETERS:
        raise InputError(
            f"With {classes:,} classes the network has {count:,} parameters, and the limit is {_MOST_PARAMETERS:,}."
        )


def count_params(network: Network) -> int:
    """An embedder's class vectors are not delivered, and do not count."""
    return sum(each.numel() for name, each in network.named_parameters() if not name.startswith(IDENTITIES))


@torch.no_grad()
def count_macs(network: Network) -> int:
    """Multiply-adds of convolutions and matrix products for one image, from backbone to head."""
    width, height = network.architecture.inner_size
    if width * height > _LARGE_INPUT and network.architecture.head.kind != "rcnn":  # whose shapes depend on values
        network = copy.deepcopy(network).to("meta")
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, height, width, device=next(network.parameters()).device))
    return counter.get_total_flops() // 2
