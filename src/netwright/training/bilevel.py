"""First-order bilevel optimisation of a supernet: weights on one half of the images, and choices on the other."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netwright.data.augment import Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.nets.seeding import seeded
from netwright.nets.trellis.latency import Times
from netwright.nets.trellis.supernet import Choices, SearchHead, SuperTrellis
from netwright.spaces.auto_deeplab import Relaxation
from netwright.tasks.base import Task
from netwright.training.trainer import shuffled

_RATES = 0.025, 0.001  # of the weights, at the start and at the end
_MOST_GRADIENT = 5.0


class Bilevel:
    """One set of choices for each price, the weight of its expected latency in its loss. They take turns, and
    share the supernet's weights, so one search gives a front."""

    def __init__(
        self,
        task: Task,
        samples: Sequence[Sample],
        classes: int,
        relaxation: Relaxation,
        times: Times,
        device: torch.device,
        seed: int,
    ) -> None:
        shape, view, prices, choice_rate, batch_size = relaxation
        self._task, self._device, self._times, self._prices = task, device, times, prices
        self._rng = np.random.default_rng(seed)
        order = [samples[i] for i in self._rng.permutation(len(samples))]
        self.halves = order[::2], order[1::2] or order
        self._batches = [shuffled(half, batch_size, self._rng) for half in self.halves]
        with seeded(seed):
            self._trellis = SuperTrellis(shape)
            self.network = Network(view, self._trellis, nn.Identity(), SearchHead(self._trellis, classes))
            self.choices = [Choices(shape.layers, shape.blocks).to(device) for _ in prices]
        self.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._weights = list(self.network.parameters())
        self._sgd = torch.optim.SGD(self._weights, _RATES[0], momentum=0.9, weight_decay=3e-4, foreach=True)
        self._adams = [torch.optim.Adam(each.parameters(), choice_rate, weight_decay=1e-3) for each in self.choices]
        self._usual_ms = times.expected(self.choices[0]).item()
        self._turns, self._turn, self.steps = itertools.cycle(range(len(prices))), 0, 0

    def step(self, progress: float, flips: Flips, *, warming_up: bool) -> None:
        self._turn = next(self._turns)
        self.weight_step(progress, flips)
        if not warming_up:
            self.choice_step(flips)
        self.steps += 1

    def weight_step(self, progress: float, flips: Flips) -> None:
        start, end = _RATES
        self._sgd.param_groups[0]["lr"] = end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
        self._sgd.zero_grad()
        self._loss(0, flips).backward()
        if nn.utils.clip_grad_norm_(self._weights, _MOST_GRADIENT, foreach=True).isfinite():
            self._sgd.step()

    def choice_step(self, flips: Flips) -> None:
        choices, adam = self.choices[self._turn], self._adams[self._turn]
        adam.zero_grad()
        loss = self._loss(1, flips) + self._prices[self._turn] * self._times.expected(choices) / self._usual_ms
        if loss.isfinite():
            loss.backward(inputs=list(choices.parameters()))  # which spares the weights' gradients
            adam.step()

    def _loss(self, half: int, flips: Flips) -> Tensor:
        self._trellis.use(self.choices[self._turn], learning=bool(half))
        batch = self._task.batch(next(self._batches[half]), self.network.architecture, flips, self._rng, self._device)
        return self._task.loss(self.network, *batch)
