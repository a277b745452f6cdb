"""Small edits of architectures that several spaces make."""

import random
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from netwright.core.architecture import Architecture
from netwright.core.decisions import Choose, Domain
from netwright.core.parts import STRIDES, TimmBackbone
from netwright.nets.families import FAMILIES

Edit = Callable[[Any], Sequence[Architecture]]  # from an architecture to its neighbours of one kind


class Editing(Domain[Architecture]):
    """A space that is spanned by edits of its seed architectures."""

    @abstractmethod
    def edits(self, stage: str) -> tuple[Edit, ...]: ...

    def mutate(self, architecture: Architecture, stage: str, rng: random.Random) -> Architecture:
        """One random edit of the stage's kinds, and then more with falling probability."""
        for _ in range(20):  # a stage may have nothing to change in this architecture
            if options := rng.choice(self.edits(stage))(architecture):
                architecture = rng.choice(options)
                if rng.random() > 0.35:
                    break
        return architecture

    def decide(self, relative: Architecture, stage: str, choose: Choose) -> Architecture:
        """Each kind of edit twice, or not at all. An option is named by the traits that it changes."""
        a = next(
            (s for s in self.seeds() if stage == "structure" and s.sharing_group == relative.sharing_group), relative
        )
        for turn, edit in enumerate(2 * self.edits(stage)):
            before = a.traits.items()
            options = {tuple(t for t in each.traits.items() if t not in before): each for each in (a, *edit(a))}
            a = options[choose(f"{stage} {turn}", list(options))]
        return a


def beside[N: (int, float)](value: N, options: Sequence[N]) -> list[N]:
    """The nearest of the sorted `options` on either side."""
    return [each for each in options if each < value][-1:] + [each for each in options if each > value][:1]


def cut_backbone(family: str, cut: int, depths: tuple[int, ...] = ()) -> TimmBackbone:
    """Stages that `depths` lacks come whole."""
    return TimmBackbone(
        family=family, depths=(depths + FAMILIES[family].depths[len(depths) :])[: STRIDES.index(cut) + 1]
    )


def other_depths(backbone: TimmBackbone) -> list[TimmBackbone]:
    depths, most = backbone.depths, FAMILIES[backbone.family].depths
    return [
        backbone.replace(depths=(*depths[:i], depth + change, *depths[i + 1 :]))
        for i, depth in enumerate(depths)
        for change in (-3, -2, -1, 1, 2)
        if 0 <= depth + change <= most[i]
    ]
