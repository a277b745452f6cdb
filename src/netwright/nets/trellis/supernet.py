"""Every cell on every path at once, mixed by the architecture's weights alpha and beta."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from netwright.core.trellis import OPERATORS, STRIDES, Shape, edges, exits, reachable
from netwright.nets.backbones import Backbone
from netwright.nets.layers import output_conv, resized, size_at
from netwright.nets.mask_head import Aspp
from netwright.nets.trellis.decoded import stem
from netwright.nets.trellis.operators import operator, projection

_WEIGHTLESS = ("avg", "max", "skip")


class Choices(nn.Module):
    """The logits of alpha and beta."""

    exits: Tensor

    def __init__(self, layers: int, blocks: int) -> None:
        super().__init__()
        self.operators = nn.Parameter(0.001 * torch.randn(len(edges(blocks)), len(OPERATORS) + 1))
        self.steps = nn.Parameter(0.001 * torch.randn(layers, len(STRIDES), len(STRIDES)))
        self.register_buffer("exits", torch.tensor([[to in exits(stride) for to in STRIDES] for stride in STRIDES]))

    @property
    def alpha(self) -> Tensor:
        """[edges, 8]."""
        return self.operators.softmax(1)

    @property
    def beta(self) -> Tensor:
        """[layers, from, to]: a softmax over the edges that leave each node."""
        return self.steps.masked_fill(~self.exits, -torch.inf).softmax(2)

    @property
    def visits(self) -> Tensor:
        """[layers + 1, strides]: the probability that the path goes through each node, from the stem on."""
        rows = [torch.eye(len(STRIDES), device=self.steps.device)[0]]
        for layer in self.beta:
            rows.append((rows[-1][:, None] * layer).sum(0))
        return torch.stack(rows)


class SuperTrellis(Backbone):
    """Returns the last layer's state at each stride. `use` says whose choices mix it; they are not its parameters."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.stem, self.nodes = shape, stem(shape.stem), nn.ModuleDict()
        self._luck = torch.Generator().manual_seed(int(torch.randint(2**62, (), device="cpu")))

        def channels(layer: int, stride: int) -> int:
            return shape.blocks * shape.filters * stride // 4 if layer else 2 * shape.stem

        for layer in range(1, shape.layers + 1):
            for stride in reachable(layer):
                inputs = {each: channels(layer - 1, each) for each in reachable(layer - 1) if stride in exits(each)}
                older = channels(layer - 2, stride) if stride in reachable(layer - 2) else None
                self.nodes[f"{layer}_{stride}"] = _Node(shape, stride, inputs, older)
        self.strides = reachable(shape.layers)
        self.channels = tuple(channels(shape.layers, stride) for stride in self.strides)

    def use(self, choices: Choices, *, learning: bool) -> None:
        """For the next call. Gradients reach the choices only if they are `learning`."""
        with torch.set_grad_enabled(learning):
            alpha, self._beta, self._visits = choices.alpha, choices.beta, choices.visits
            self._mix: list[dict[int, Tensor]] = [dict(enumerate(row[:-1])) for row in alpha]
            if not self.shape.exact:
                # The drawn operator has the weight 1, and the gradient of its probability (as in arXiv 1910.04465).
                drawn = torch.multinomial(alpha.detach().cpu(), 1, generator=self._luck)[:, 0].tolist()
                self._mix = [
                    {k: 1 + row[k] - row[k].detach()} if k < len(OPERATORS) else {}
                    for k, row in zip(drawn, alpha, strict=True)
                ]

    def forward(self, x: Tensor) -> list[Tensor]:
        older: dict[int, Tensor] = {}
        latest: dict[int, Tensor] = {}  # at each stride, the expected output of the last cell that the path had there
        previous = {4: self.stem[1](self.stem[0](x))}
        for layer, beta in enumerate(self._beta, 1):
            states = {}
            for to, stride in enumerate(reachable(layer)):
                incoming = {each: beta[STRIDES.index(each), to] for each in previous if stride in exits(each)}
                node = self.nodes[f"{layer}_{stride}"]
                states[stride] = state = node(previous, older.get(stride), incoming, self._mix, size_at(x, stride))
                if self.shape.skips:
                    if 2 * stride in incoming and stride in latest:
                        states[stride] = state = state + incoming[2 * stride] * latest[stride]
                    latest[stride] = latest.get(stride, state).lerp(state, self._visits[layer, to].to(state.dtype))
            older, previous = previous, states
        return [state.relu() for state in previous.values()]


class _Node(nn.Module):
    """One cell's weights, shared by the node's incoming edges. Without an older state, its edges are left out."""

    def __init__(self, shape: Shape, stride: int, inputs: dict[int, int], older: int | None) -> None:
        super().__init__()
        width, self._exact, self._edges = shape.filters * stride // 4, shape.exact, edges(shape.blocks)
        self.arrivals = nn.ModuleDict(
            {
                str(each): projection(count, width, stride=max(1, stride // each), affine=False)
                for each, count in inputs.items()
            }
        )
        self.older = projection(older, width, affine=False) if older else None
        self.weightless = nn.ModuleDict({name: operator(name, width, searching=True) for name in OPERATORS[4:]})
        self.weighted = nn.ModuleDict(
            {
                f"{edge}_{name}": operator(name, width, searching=True)[1:]
                for edge, (_, source) in enumerate(self._edges)
                for name in OPERATORS
                if name not in _WEIGHTLESS and (source or older)
            }
        )

    def forward(
        self,
        previous: dict[int, Tensor],
        older: Tensor | None,
        incoming: dict[int, Tensor],
        mix: list[dict[int, Tensor]],
        size: Sequence[int],
    ) -> Tensor:
        arrivals = [(beta, resized(self.arrivals[str(each)](previous[each]), size)) for each, beta in incoming.items()]
        # What the older state adds to each block is the same whichever edge the path arrives by.
        shared = self._outputs(self.older(older), 0, mix) if self.older else {}
        if self._exact:
            return _total([beta * self._cell(x, shared, mix) for beta, x in arrivals])
        return self._cell(_total([beta * x for beta, x in arrivals]), shared, mix)

    def _cell(self, x: Tensor, shared: dict[int, Tensor], mix: list[dict[int, Tensor]]) -> Tensor:
        given, blocks = [shared], []
        for block in range(self._edges[-1][0] + 1):
            given.append(self._outputs(x, block + 1, mix))
            terms = [each[block] for each in given if block in each]
            blocks.append(x := _total(terms) if terms else 0 * x)
        return torch.cat(blocks, 1)

    def _outputs(self, x: Tensor, source: int, mix: list[dict[int, Tensor]]) -> dict[int, Tensor]:
        """What one state adds to each block. Its ReLU and its pools are computed once for all its edges."""
        common = functools.cache(lambda name: self.weightless[name](x) if name else x.relu())

        def output(edge: int, name: str) -> Tensor:
            return common(name) if name in _WEIGHTLESS else self.weighted[f"{edge}_{name}"](common(""))

        return {
            block: _total([weight * output(edge, OPERATORS[k]) for k, weight in mix[edge].items()])
            for edge, (block, each) in enumerate(self._edges)
            if each == source and mix[edge]
        }


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


class SearchHead(nn.Module):
    """A reduced ASPP at each stride. Their predictions are summed at the finest."""

    def __init__(self, trellis: SuperTrellis, classes: int) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(Aspp(width, width, [max(1, trellis.shape.reach // stride)]), output_conv(width, classes, 1))
            for stride, width in zip(trellis.strides, trellis.channels, strict=True)
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [_total([resized(level(x), maps[0].shape[2:]) for level, x in zip(self.levels, maps, strict=True)])]
