"""A user's own space: a function that asks for its decisions, and returns whatever they describe."""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from netwright.core.decisions import Choose, Domain, at_random
from netwright.core.errors import InputError

_FURTHER_CHANGE = 0.35  # the chance of each change after a mutation's first


@dataclass(frozen=True)
class Draw:
    decisions: tuple[tuple[str, Hashable], ...]
    value: Any = field(compare=False)
    open: tuple[str, ...] = field(compare=False)  # the decisions that had an alternative

    @property
    def traits(self) -> dict[str, Hashable]:
        return dict(self.decisions)

    @property
    def name(self) -> str:
        return str(self.traits)


class OwnSpace(Domain[Draw]):
    def __init__(self, space: Callable[[Choose], Any], seed: int) -> None:
        self._space, self._rng = space, random.Random(f"seeds {seed}")

    def seeds(self) -> list[Draw]:
        return [self._draw(at_random(self._rng))]

    def decide(self, relative: Draw, stage: str, choose: Choose) -> Draw:
        return self._draw(choose)

    def mutate(self, architecture: Draw, stage: str, rng: random.Random) -> Draw:
        """Draw again with a few decisions changed. The others stay as they were, where they are still on offer."""
        count, before = 1, architecture.traits
        while rng.random() < _FURTHER_CHANGE:
            count += 1
        changed = rng.sample(architecture.open, min(count, len(architecture.open)))

        def choose[Option: Hashable](name: str, options: Sequence[Option]) -> Option:
            same = [each for each in options if name in before and each == before[name]]
            others = [each for each in options if each not in same] if name in changed or not same else []
            return rng.choice(others) if others else same[0]

        return self._draw(choose)

    def _draw(self, choose: Choose) -> Draw:
        decisions: dict[str, Hashable] = {}
        open_ = []

        def checked[Option: Hashable](name: str, options: Sequence[Option]) -> Option:
            if name in decisions:
                raise InputError(f"The space asks for {name!r} twice in one draw. Give each decision its own name.")
            try:
                distinct = list(dict.fromkeys(options))
            except TypeError:
                raise InputError(f"The options of {name!r} should be plain values: numbers, text or tuples.") from None
            if not distinct:
                raise InputError(f"The space offers no option for {name!r}.")
            open_.extend([name] * (len(distinct) > 1))
            decisions[name] = option = choose(name, distinct)
            return option

        value = self._space(checked)
        return Draw(tuple(decisions.items()), value, tuple(open_))
