"""CUDA graphs for training. A small network's kernels take longer to launch from Python than to run."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from netwright.nets.network import Network
from netwright.training.sharing import Optimiser

STEPS_BEFORE = 4  # ordinary ones. A network that takes fewer in a stretch would not repay its recording.


class Replays:
    """The graphs of one stretch of training. Networks take their steps in turn, so all share their memory."""

    def __init__(self) -> None:
        self._pool, self._steps = torch.cuda.graph_pool_handle(), Counter[Network]()
        self._parts: list[nn.Module] = []

    def is_due(self, network: Network) -> bool:
        """Counts a step. Decoupled layers and the dropped paths of a trellis differ from step to step."""
        self._steps[network] += 1
        steady = not network.architecture.operator and network.architecture.backbone.kind != "trellis"
        return steady and self._steps[network] == STEPS_BEFORE + 1

    def record(
        self,
        network: Network,
        optimiser: Optimiser,
        images: Tensor,
        autocast: Callable[[], AbstractContextManager[object]],
    ) -> None:
        """Other heads depend on their targets, or are bypassed by a teacher's loss, so only their backbone is recorded.
        No other thread may use the GPU meanwhile."""
        part = network if network.architecture.head.kind in ("dense", "mask") else network.backbone
        with torch.cuda.device(images.device):
            with autocast():
                torch.cuda.make_graphed_callables(part, (images.clone(),), 1, allow_unused_input=True, pool=self._pool)
            self._parts.append(part)
            if examples := tuple(map(torch.ones_like, optimiser.moments)):
                graphed = torch.cuda.make_graphed_callables(optimiser.orthogonalise, examples, 1)
                optimiser.orthogonalise = graphed  # type: ignore[assignment]

    def close(self) -> None:
        while self._parts:
            del self._parts.pop().forward
