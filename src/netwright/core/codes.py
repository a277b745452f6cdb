"""SM-NAS's backbone strings, such as `basicblock_64_11-21-21-21`: block type, base width, and layout.

In a layout, `-` separates stages, `1` is a block, and `2` is a block that first doubles the width. Only `-` changes
the resolution.
"""

from typing import NamedTuple, Self

PATTERN = r"^(basicblock|bottleneck|Xbottleneck)_[1-9][0-9]{0,2}_[12]{1,64}(-[12]{1,64}){0,3}$"


class Code(NamedTuple):
    block: str
    base: int
    layout: str

    @classmethod
    def parse(cls, text: str) -> Self:
        block, base, layout = text.split("_")
        return cls(block, int(base), layout)

    def __str__(self) -> str:
        return f"{self.block}_{self.base}_{self.layout}"

    @property
    def stages(self) -> list[str]:
        return self.layout.split("-")

    def within(self, other: Code) -> bool:
        """Whether this is `other`, or `other` with a smaller base or with some `1`s deleted."""

        def runs(code: Code) -> list[int]:
            return [len(run) for stage in code.stages for run in stage.split("2")]

        return (
            (self.block, self.layout.replace("1", "")) == (other.block, other.layout.replace("1", ""))
            and self.base <= other.base
            and all(own <= others for own, others in zip(runs(self), runs(other), strict=True))
        )
