"""A recurrent controller (arXiv 1611.01578), trained by PPO (arXiv 1707.06347) on a latency-aware reward."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from netwright.core.decisions import Design, Domain
from netwright.core.pareto import LATENCY_PRICE
from netwright.nets.seeding import seeded
from netwright.strategies.base import Proposal, Result, Strategy

_HIDDEN = 64
_BATCH, _EPOCHS, _CLIP, _RATE, _ENTROPY = 8, 4, 0.2, 0.01, 0.02
_MEMORY = 64  # a reward's advantage is its rank among this many of the latest
_HEATING = 1.25  # of the sampling temperature, each time that it draws something it has drawn before


class _Step(NamedTuple):
    question: int  # these are rows of the vocabulary
    options: list[int]
    taken: int  # a place in `options`
    log_chance: float  # with which it was drawn


class _Policy(nn.Module):
    """An LSTM reads each question with the answer to the one before, and scores the options on offer."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_HIDDEN, _HIDDEN, batch_first=True)
        self.words = nn.Parameter(torch.zeros(0, 2 * _HIDDEN + 1))  # as an input, as an output, and a bias

    def grow(self, generator: torch.Generator) -> None:
        """New options start out equally likely."""
        rows = torch.zeros(max(256, len(self.words)), self.words.shape[1])
        rows[:, :_HIDDEN].uniform_(-0.5, 0.5, generator=generator)
        self.words = nn.Parameter(torch.cat([self.words.detach(), rows]))

    def forward(
        self, questions: Tensor, answers: Tensor, options: Tensor, state: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """[N, steps] twice and [N, steps, options] to the options' logits, and the LSTM's state."""
        hidden, state = self.lstm(self.words[questions, :_HIDDEN] + self.words[answers, :_HIDDEN], state)
        words = self.words[options]
        return (words[..., _HIDDEN:-1] @ hidden[..., None])[..., 0] / math.sqrt(_HIDDEN) + 3 * words[..., -1], state


class Controller[T: Design](Strategy[T]):
    def __init__(self, space: Domain[T], seed: int) -> None:
        super().__init__(space, seed)
        with seeded(seed):
            self._policy = _Policy()
        self._generator = torch.Generator().manual_seed(seed)
        self._vocabulary: dict[Hashable, int] = {}
        self._pending: dict[T, list[_Step]] = {}
        self._seen: set[T] = set()
        self._batch: list[list[_Step]] = []
        self._rewards: list[float] = []
        self._temperature = 1.0
        self._row(None)  # stands before the first answer, and pads

    def ask(self, stage: str) -> Proposal[T]:
        steps: list[_Step] = []
        state = None

        def choose[Option: Hashable](name: str, options: Sequence[Option]) -> Option:
            nonlocal state
            if len(options) == 1:
                return options[0]
            question, rows = self._row(name), [self._row((name, option)) for option in options]
            answer = steps[-1].options[steps[-1].taken] if steps else 0
            logits, state = self._policy(*(torch.tensor([[each]]) for each in (question, answer, rows)), state)
            chances = (logits[0, 0] / self._temperature).softmax(0).tolist()
            (taken,) = self._rng.choices(range(len(rows)), chances)
            steps.append(_Step(question, rows, taken, math.log(chances[taken])))
            return options[taken]

        relative = self._relative()
        with torch.no_grad():
            architecture = self._space.decide(relative, stage, choose)
        if architecture in self._seen:
            self._temperature = min(_HEATING * self._temperature, 100)
        else:
            self._temperature = 1.0
            self._seen.add(architecture)
            self._pending[architecture] = steps
        return Proposal(architecture, relative)

    def refused(self, architecture: T, cost: float | None) -> None:
        self._reward(architecture, -math.inf)

    def tell(self, results: Sequence[Result[T]]) -> None:
        super().tell(results)
        for architecture, (cost, score), _ in results:
            self._seen.add(architecture)
            self._reward(architecture, score * cost ** math.copysign(LATENCY_PRICE, -score))

    def _row(self, word: Hashable) -> int:
        row = self._vocabulary.setdefault(word, len(self._vocabulary))
        if row == len(self._policy.words):
            self._policy.grow(self._generator)
            self._optimiser = torch.optim.Adam(self._policy.parameters(), _RATE)
        return row

    def _reward(self, architecture: T, reward: float) -> None:
        if steps := self._pending.pop(architecture, None):
            self._batch.append(steps)
            self._rewards = [*self._rewards[1 - _MEMORY :], reward]
        if len(self._batch) == _BATCH:
            rewards = np.array(self._rewards)
            latest = rewards[-_BATCH:, None]
            self._update(torch.tensor((latest > rewards).mean(1) - (latest < rewards).mean(1)).float())
            self._batch = []

    @torch.enable_grad()
    def _update(self, advantages: Tensor) -> None:
        most = max(len(step.options) for steps in self._batch for step in steps)

        def padded(column: list[list[object]]) -> Tensor:
            return pad_sequence([torch.tensor(each) for each in column], batch_first=True)

        options = padded([[s.options + [0] * (most - len(s.options)) for s in steps] for steps in self._batch])
        questions, taken, before = (padded([[s[i] for s in steps] for steps in self._batch]) for i in (0, 2, 3))
        answers = nn.functional.pad(options.gather(2, taken[..., None])[:, :-1, 0], (1, 0))
        for _ in range(_EPOCHS):
            logs = self._policy(questions, answers, options)[0].masked_fill(options == 0, -1e4).log_softmax(2)
            ratios = (logs.gather(2, taken[..., None])[..., 0] - before).exp()
            gains = torch.minimum(
                *(each * advantages[:, None] for each in (ratios, ratios.clamp(1 - _CLIP, 1 + _CLIP)))
            )
            entropy = -(logs.exp() * logs).sum(2)
            self._optimiser.zero_grad()
            (-(gains + _ENTROPY * entropy)[questions > 0].mean()).backward()
            self._optimiser.step()
