"""Weights that candidates share, so that training one trains all.

A parameter is identified by its name. A network's parameters are views of the shared tensors: the leading rows and
columns, where it is narrower. The optimiser's state and the weight average are shared in the same way.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from netwright.core.recipe import DEFAULT_RECIPE, Recipe
from netwright.nets.decoupled import DecoupledConv2d
from netwright.nets.foundation import JOINED, TRANSFORMER
from netwright.nets.network import IDENTITIES
from netwright.nets.remap import overlay
from netwright.training import muon

_EPSILON = 1e-8
_FRESH = 0.3  # the latest gradient's own share of a step, beside the momentum's


@dataclass(frozen=True)
class _Slot:
    weight: Tensor
    average: Tensor
    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor  # on the CPU, where reading it waits for no device

    def view(self, shape: torch.Size) -> _Slot:
        part = tuple(map(slice, shape))
        return _Slot(
            self.weight[part], self.average[part], self.first_moment[part], self.second_moment[part], self.steps
        )

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.weight, self.average, self.first_moment, self.second_moment


class _Group(NamedTuple):
    rate: float
    decay: float
    dense: bool  # whether the views have no gaps, which the fused kernel needs
    muon: bool


class SharedWeights:
    def __init__(self) -> None:
        self._slots: dict[str, _Slot] = {}
        self._buffers: dict[str, Tensor] = {}  # what a loss has learned without gradients
        self.steps, self.seconds = 0, 0.0  # of training
        self.changes = 0  # tells whether a saved copy is still good

    def state(self) -> dict[str, Tensor]:
        tensors = {f"{field}/{name}": each for name, slot in self._slots.items() for field, each in vars(slot).items()}
        effort = torch.tensor([self.steps, self.seconds], dtype=torch.float64)
        return tensors | {f"buffer/{name}": each for name, each in self._buffers.items()} | {"effort": effort}

    def load(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Networks must be bound again afterwards."""

        def placed(key: str) -> Tensor:
            return state[key].to(
                "cpu" if key.startswith("steps/") else device, memory_format=_layout(state[key].shape), copy=True
            )

        keys = [key.partition("/")[::2] for key in state]
        names = [name for field, name in keys if field == "weight"]
        self._slots = {name: _Slot(*(placed(f"{each.name}/{name}") for each in fields(_Slot))) for name in names}
        self._buffers = {name: placed(f"buffer/{name}") for field, name in keys if field == "buffer"}
        steps, self.seconds = state["effort"].tolist()
        self.steps, self.changes = round(steps), self.changes + 1

    def count_step(self, seconds: float) -> None:
        self.steps, self.seconds, self.changes = self.steps + 1, self.seconds + seconds, self.changes + 1

    def adopt(self, network: nn.Module) -> None:
        """Take in what a newly built network has beyond the shared tensors: new layers, and new channels."""
        for name, parameter in _shared_parameters(network):
            old = self._slots.get(name)
            shape = torch.Size(map(max, parameter.shape, old.weight.shape, strict=True)) if old else parameter.shape
            if old and shape == old.weight.shape:
                continue
            tensors = (parameter.new_zeros(shape).clone(memory_format=_layout(shape)) for _ in range(4))
            new = _Slot(*tensors, steps=old.steps if old else torch.zeros(()))  # type: ignore[misc]
            for tensor in new.view(parameter.shape).tensors[:2]:
                tensor.copy_(parameter.detach())
            if old:
                for grown, before in zip(new.tensors, old.tensors, strict=True):
                    overlay(grown, before)
                new.second_moment.clamp_(min=float(old.second_moment.mean()))  # zero would make first steps huge
            self._slots[name], self.changes = new, self.changes + 1

    def bind(self, network: nn.Module, *, averaged: bool) -> None:
        """Point a network at the shared weights or at their average. `adopt` may undo this."""
        for _, parameter, slot in self._views(network):
            parameter.data = slot.average if averaged else slot.weight
        for name, buffer in network.named_buffers():
            if name.startswith(IDENTITIES):
                buffer.data = self._buffers.setdefault(f"{name}{list(buffer.shape)}", buffer.data)

    def optimiser(self, network: nn.Module, recipe: Recipe = DEFAULT_RECIPE) -> Optimiser:
        """Bind `network` for training. It is valid until the next `adopt`."""
        self.bind(network, averaged=False)
        groups: dict[_Group, list[tuple[nn.Parameter, _Slot]]] = {}
        for name, parameter, slot in self._views(network):
            if parameter.requires_grad:
                layer = network.get_submodule(name.rpartition(".")[0])
                decay = recipe.weight_decay if parameter.ndim > 1 and not isinstance(layer, DecoupledConv2d) else 0.0
                dense = slot.weight.shape[1:] == self._slots[name].weight.shape[1:]
                group = _Group(_rate(network, name, recipe), decay, dense, recipe.muon and muon.suits(layer))
                groups.setdefault(group, []).append((parameter, slot))
        return Optimiser(groups, recipe)

    def _views(self, network: nn.Module) -> Iterator[tuple[str, nn.Parameter, _Slot]]:
        for name, parameter in _shared_parameters(network):
            yield name, parameter, self._slots[name].view(parameter.shape)


def _shared_parameters(network: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """A frozen transformer stays out, or it would be most of every checkpoint and of every worker's job."""
    return (pair for pair in network.named_parameters() if pair[1].requires_grad or not pair[0].startswith(TRANSFORMER))


def _rate(network: nn.Module, name: str, recipe: Recipe) -> float:
    """A parameter's share of the learning rate. A part's `lr_scale` overrides the recipe's."""
    if name.startswith((TRANSFORMER, JOINED)):
        return recipe.foundation_rate if name.startswith(TRANSFORMER) else 1.0
    part = name.partition(".")[0]
    return getattr(network.get_submodule(part), "lr_scale", recipe.backbone_rate if part == "backbone" else 1.0)


def _layout(shape: torch.Size) -> torch.memory_format:
    return torch.channels_last if len(shape) == 4 else torch.contiguous_format


class Optimiser:
    """AdamW, Muon and weight averaging on one network's part of the shared weights.

    Steps are quasi-hyperbolic (arXiv 1810.06801). That keeps the weights two or three steps ahead of plain momentum's,
    which makes up for gradients that are one update old.
    """

    def __init__(self, groups: dict[_Group, list[tuple[nn.Parameter, _Slot]]], recipe: Recipe) -> None:
        self._groups, self._recipe = groups, recipe
        self._parameters = [parameter for group in groups.values() for parameter, _ in group]
        self._slots = [slot for group in groups.values() for _, slot in group]
        self._by_muon = [key.muon for key, group in groups.items() for _ in group]

    def gradients(self, loss: Tensor, scale: float = 1) -> list[Tensor]:
        """In their parameters' layout, which the fused kernel needs. A cell may leave a block or an input unread, and
        then its layers get zeros. On the way they are `scale` times as large, so that float16 keeps the small ones."""
        found = torch.autograd.grad(loss * scale, self._parameters, materialize_grads=True)
        laid_out = [each.contiguous(memory_format=_layout(each.shape)) for each in found]
        return laid_out if scale == 1 else list(torch._foreach_div(laid_out, scale))

    @torch.no_grad()
    def directions(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """The steps of the layers that Muon trains. They take a while and change nothing, so they need no lock."""
        fresh = 1 - (1 - _FRESH) * self._recipe.betas[0]
        pairs = itertools.compress(zip(self._slots, gradients, strict=True), self._by_muon)
        return [muon.orthogonalised(slot.first_moment.lerp(gradient, fresh)) for slot, gradient in pairs]

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor], learning_rate: float, directions: Sequence[Tensor] = ()) -> None:
        remaining, steps = iter(gradients), iter(directions)
        for key, group in self._groups.items():
            slots, latest = [slot for _, slot in group], list(itertools.islice(remaining, len(group)))
            rate, weights = learning_rate * key.rate, [slot.weight for slot in slots]
            if key.muon:
                torch._foreach_lerp_([slot.first_moment for slot in slots], latest, 1 - self._recipe.betas[0])
                torch._foreach_add_([slot.steps for slot in slots], 1)
                torch._foreach_mul_(weights, 1 - rate * key.decay)
                torch._foreach_add_(weights, list(itertools.islice(steps, len(group))), alpha=-rate)
            else:
                self._adamw(key, slots, latest, rate)
        rates = (1 / (1 + self._recipe.ema_span * torch.stack([slot.steps for slot in self._slots]))).tolist()
        torch._foreach_lerp_([slot.average for slot in self._slots], [slot.weight for slot in self._slots], rates)

    def _adamw(self, group: _Group, slots: list[_Slot], gradients: list[Tensor], rate: float) -> None:
        weights = [slot.weight for slot in slots]
        adamw(
            weights,
            gradients,
            [slot.first_moment for slot in slots],
            [slot.second_moment for slot in slots],
            [],
            [slot.steps for slot in slots],
            foreach=not weights[0].is_cpu,
            fused=group.dense and weights[0].is_cpu,  # on a GPU, that kernel wants the counts of steps there
            amsgrad=False,
            beta1=self._recipe.betas[0],
            beta2=self._recipe.betas[1],
            lr=rate * (1 - _FRESH),
            weight_decay=group.decay / (1 - _FRESH),
            eps=_EPSILON,
            maximize=False,
        )
        spreads = torch._foreach_sqrt([slot.second_moment for slot in slots])
        unbiased = (1 - self._recipe.betas[1] ** torch.stack([slot.steps for slot in slots]).double()).sqrt()
        torch._foreach_add_(spreads, (_EPSILON * unbiased).tolist())
        torch._foreach_addcdiv_(weights, gradients, spreads, (-rate * _FRESH * unbiased).tolist())
