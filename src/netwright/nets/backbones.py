"""Backbones: modules that return feature maps, and declare their strides and channels."""

import copy
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load
from torch import Tensor, nn

from netwright.core.errors import InputError
from netwright.core.parts import STRIDES, TimmBackbone
from netwright.nets.families import FAMILIES


class Backbone(nn.Module):
    """`forward` returns each stage's output, finest first."""

    strides: tuple[int, ...]
    channels: tuple[int, ...]
    lr_scale: float  # its share of the learning rate, if not the recipe's
    progress = 0.0  # of training, for regularisers that follow it

    def intact_start(self) -> list[nn.Module]:
        """The layers up to stride 4, if they are exactly those of a pretrained network. Training may freeze them."""
        return []


class _Chain(Backbone):
    def __init__(self, stages: list[nn.Module], channels: tuple[int, ...], *, intact: bool) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.strides, self.channels, self._intact = STRIDES[: len(stages)], channels, intact

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]

    def intact_start(self) -> list[nn.Module]:
        return [self.stages[0]] if self._intact else []


@dataclass(frozen=True)
class _Unit:
    module: nn.Module
    stride: int
    channels: int
    removable: bool


class Donor:
    """One family's whole network, from which backbones of any depth and cut are copied."""

    def __init__(self, family: str, weights: Path | None) -> None:
        model: Any = timm.create_model(FAMILIES[family].timm_name).eval()
        if weights:
            model.load_state_dict(load(weights.read_bytes()))
        if hasattr(model, "conv_stem"):
            modules = [model.conv_stem, model.bn1, *(block for stage in model.blocks[:-1] for block in stage)]
        else:
            blocks = (*model.layer1, *model.layer2, *model.layer3, *model.layer4)
            modules = [model.conv1, model.bn1, model.act1, model.maxpool, *blocks]
        self.top = nn.Sequential()
        if hasattr(model, "conv_stem"):
            self.top.append(model.blocks[-1]).extend([model.conv_head, model.bn2] if hasattr(model, "bn2") else [])
        self.units = []
        x = torch.zeros(1, 3, 64, 64)
        with torch.no_grad():
            for module in modules:
                x = module(x)
                residual = getattr(module, "has_skip", False) or getattr(module, "downsample", False) is None
                self.units.append(_Unit(module, max(STRIDES[0], 64 // x.shape[-1]), x.shape[1], residual))
            self.top_channels = self.top(x).shape[1]

    def cut(self, spec: TimmBackbone) -> Backbone:
        """A block has the same name in every backbone that keeps it, which lets them share its weights."""
        stages: list[nn.Module] = []
        channels = []
        for stride, depth in zip(STRIDES, spec.depths, strict=False):
            units = [unit for unit in self.units if unit.stride == stride]
            removable = [i for i, unit in enumerate(units) if unit.removable]
            if depth > len(removable):
                raise InputError(
                    f"{spec.family} has depths of at most {FAMILIES[spec.family].depths}, not {spec.depths}."
                )
            kept = ((str(i), copy.deepcopy(unit.module)) for i, unit in enumerate(units) if i not in removable[depth:])
            stages.append(nn.Sequential(OrderedDict(kept)))
            channels.append(units[-1].channels)
        if spec.top and spec.cut == STRIDES[-1]:
            stages[-1].add_module("top", copy.deepcopy(self.top))
            channels[-1] = self.top_channels
        return _Chain(stages, tuple(channels), intact=spec.source is not None)
