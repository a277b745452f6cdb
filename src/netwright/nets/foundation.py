"""Backbones around a foundation model."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load
from torch import Tensor, nn

from netwright.core.errors import InputError
from netwright.core.images import PADDING, SPREAD, Size
from netwright.nets.backbones import Backbone
from netwright.nets.families import timm_name
from netwright.nets.layers import conv_norm, resized

TRANSFORMER, JOINED = "backbone.transformer", "backbone.joined"
JOINED_STRIDE = 16
_JOINED_GAIN = 0.3  # with which its features start, beside the convolutions' own
_DROPOUT = 0.3  # of a whole image's features, which are the same in every epoch


class Transformer(nn.Module):
    """One of timm's vision transformers, for inputs of one size. It sees them at `zoom`, rounded to whole patches."""

    gain: Tensor
    offset: Tensor

    def __init__(self, model: str, weights: Path | None, size: Size, zoom: float) -> None:
        super().__init__()
        self._patch: int = outline(model).patch_embed.patch_size[0]
        self._lay_out(size, zoom)
        network: Any = timm.create_model(
            timm_name(model),
            pretrained=bool(weights),
            pretrained_cfg_overlay={"state_dict": load(weights.read_bytes())} if weights else None,
            img_size=self.pixels,
            dynamic_img_size=False,
            num_classes=0,
        )
        self.model, self.width = network, int(network.embed_dim)
        mean, deviation = (255 * torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        network.pretrained_cfg.pop("state_dict", None)
        self.register_buffer("gain", SPREAD / deviation, persistent=False)
        self.register_buffer("offset", (PADDING - mean) / deviation, persistent=False)

    def _lay_out(self, size: Size, zoom: float) -> None:
        self.rows, self.columns = (max(1, round(side * zoom / self._patch)) for side in size[::-1])
        self.pixels = self.rows * self._patch, self.columns * self._patch

    def resize(self, size: Size, zoom: float) -> None:
        """Resamples its table of positions for inputs of another size."""
        self._lay_out(size, zoom)
        self.model.set_input_size(self.pixels)

    def forward(self, x: Tensor) -> Tensor:
        """[N, tokens, width]. The patches' tokens come last, row by row."""
        return self.model.forward_features(resized(x, self.pixels) * self.gain + self.offset)

    def patches(self, x: Tensor) -> Tensor:
        """[N, width, rows, columns]."""
        return self(x)[:, -self.rows * self.columns :].transpose(1, 2).unflatten(2, (self.rows, self.columns))

    def whole(self, x: Tensor) -> Tensor:
        """[N, 2 * width, 1, 1]: the first token, which stands for the image, and the mean of the patches."""
        tokens = self(x)
        return torch.cat([tokens[:, 0], tokens[:, -self.rows * self.columns :].mean(1)], 1)[:, :, None, None]


@cache
def outline(model: str) -> Any:
    """The network without weights. Refuses a name that is no vision transformer of timm's."""
    name = timm_name(model)
    if name in timm.list_pretrained() or name in timm.list_models(name):
        with torch.device("meta"):
            network = timm.create_model(name)
        if isinstance(network, timm.models.VisionTransformer | timm.models.Eva):
            return network
    raise InputError(
        f"{model} is no vision transformer that timm has. Give dinov2, or a name such as "
        "vit_base_patch14_dinov2.lvd142m."
    )


def transformer_macs(network: Any, size: Size) -> int:
    """Of an outline, for one image."""
    tokens, width = math.prod(size) / network.patch_embed.patch_size[0] ** 2, network.embed_dim
    return round(len(network.blocks) * tokens * width * (12 * width + 2 * tokens))


class FoundationNet(Backbone):
    """In two parts, so that training can take a frozen transformer's features from a cache."""

    def __init__(self, transformer: Transformer, beside: Backbone | None) -> None:
        super().__init__()
        self.transformer, self._alone = transformer, beside is None
        if beside is None:
            self.strides, self.channels = (JOINED_STRIDE,), (2 * transformer.width,)
            self.standardise = nn.Sequential(nn.BatchNorm2d(self.channels[0]), nn.Dropout(_DROPOUT))
            return
        # The stages keep their names, so they share weights with candidates that have no transformer.
        self.strides, self.channels, self.stages = beside.strides, beside.channels, beside.stages
        self._intact = beside.intact_start()
        self.joined = conv_norm(transformer.width, self.channels[self.strides.index(JOINED_STRIDE)], 1, relu=False)
        nn.init.constant_(self.joined.get_parameter("1.weight"), _JOINED_GAIN)

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.finish(x, self.encode(x))

    def encode(self, x: Tensor) -> Tensor:
        return self.transformer.whole(x) if self._alone else self.transformer.patches(x)

    def finish(self, x: Tensor, features: Tensor) -> list[Tensor]:
        """`features` cover the same area as `x`."""
        if self._alone:
            return [self.standardise(features)]
        maps = [x := stage(x) for stage in self.stages.children()]  # type: ignore[union-attr]
        place = self.strides.index(JOINED_STRIDE)
        maps[place] = maps[place] + self.joined(resized(features, maps[place].shape[2:]))
        return maps

    def intact_start(self) -> list[nn.Module]:
        return [] if self._alone else self._intact
