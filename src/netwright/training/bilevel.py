"""First-order bilevel optimisation of a supernet: weights on one half of the images, and choices on the other."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netwright.data.augment import Augmenter, Flips
from netwright.data.dataset import Sample
from netwright.nets.network import Network
from netwright.nets.seeding import seeded
from netwright.nets.trellis.latency import Times
from netwright.nets.trellis.supernet import Choices, SearchHead, SuperTrellis
from netwright.spaces.auto_deeplab import Relaxation
from netwright.tasks.base import Task
from netwright.training.sampling import batches, shuffled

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
        order = [samples[i] for i in self._rng.permutation(len(samples)).tolist()]
        self.halves = order[::2], order[1::2] or order
        self._batches = [batches(shuffled(half, self._rng), batch_size) for half in self.halves]
        with seeded(seed):
            self._trellis = SuperTrellis(shape)
            self.network = Network(view, self._trellis, nn.Identity(), SearchHead(self._trellis, classes))
            self.choices = [Choices(shape.layers, shape.blocks).to(device) for _ in prices]
        self.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._weights = list(self.network.parameters())
        self._sgd = torch.optim.SGD(self._weights, _RATES[0], momentum=0.9, weight_decay=3e-4, foreach=True)
        self._adams = [torch.optim.Adam(each.parameters(), choice_rate, weight_decay=1e-3) for each in self.choices]
        self._usual_ms = times.expected(self.choices[0]).item()
        self._turn = self.steps = 0

    @property
    def changes(self) -> int:
        return self.steps

    def state(self) -> dict[str, Tensor]:
        state = {"steps": torch.tensor(self.steps)}
        for i, (module, optimiser) in enumerate(self._parts()):
            state |= {f"{i}/module/{name}": each for name, each in module.state_dict().items()}
            for number, kept in optimiser.state_dict()["state"].items():
                state |= {f"{i}/{number}/{name}": each for name, each in kept.items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for i, (module, optimiser) in enumerate(self._parts()):
            owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key in (key for key in state if key.startswith(f"{i}/")):
                _, owner, name = key.split("/", 2)
                owners[owner][name] = state[key]
            module.load_state_dict(owners.pop("module"))
            optimiser.load_state_dict(optimiser.state_dict() | {"state": {int(k): v for k, v in owners.items()}})

    def _parts(self) -> list[tuple[nn.Module, torch.optim.Optimizer]]:
        return [(self.network, self._sgd), *zip(self.choices, self._adams, strict=True)]

    def step(self, progress: float, flips: Flips, *, warming_up: bool) -> None:
        self._turn = self.steps % len(self._prices)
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
        augmenter = Augmenter(self._rng, self._task.recipe, flips, self._device)
        batch = self._task.batch(next(self._batches[half]), self.network.architecture, augmenter)
        return torch.stack(list(self._task.losses(self.network, *batch).values())).sum()
