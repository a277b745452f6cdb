"""The backbone that holds a foundation model: a large vision transformer that was trained without labels."""

from typing import Literal

from pydantic import Field

from netwright.core.files import Value
from netwright.core.parts import TimmBackbone

DINOV2 = "dinov2"
NAME = r"^[a-z0-9_]+(\.[a-z0-9_]+)?$"  # as timm's registry spells them. Its other forms would name a host or a folder.


class FoundationBackbone(Value):
    """A classifier or an embedder reads the transformer alone. For boxes and masks its patches are too coarse, so
    they are added to the map at stride 16 of the convolutional backbone `beside` it."""

    kind: Literal["foundation"] = "foundation"
    model: str = Field(default=DINOV2, pattern=NAME)
    zoom: float = Field(default=1, ge=0.05, le=4)  # at which the transformer sees the input
    beside: TimmBackbone | None = None

    @property
    def cut(self) -> int:
        return self.beside.cut if self.beside else 16

    @property
    def family(self) -> str:
        return self.model.partition(".")[0]

    @property
    def source(self) -> str:
        return self.model

    @property
    def summary(self) -> str:
        return (
            self.family + f" x{self.zoom:.2g}" * (self.zoom != 1) + (f" + {self.beside.summary}" if self.beside else "")
        )
