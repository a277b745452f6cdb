"""The parts of architectures that give one answer for a whole image: classifiers and identity embedders."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from netwright.core.files import Value

Loss = Literal["softmax", "angular", "center", "sphereface", "cosface", "arcface"]
LOSSES: tuple[Loss, ...] = get_args(Loss)
_Stage = Annotated[tuple[Annotated[int, Field(ge=4, le=2048)], ...], Field(min_length=1, max_length=16)]


class PlainBackbone(Value):
    """3 x 3 convolutions of the given widths, from random weights. The first stage sees every pixel, and 2 x 2
    pooling comes before each of the others."""

    kind: Literal["plain"] = "plain"
    family: ClassVar[str] = "plain"
    source: ClassVar[None] = None
    stages: tuple[_Stage, ...] = Field(min_length=1, max_length=8)
    residual: bool = False  # whether a convolution that keeps the width within a stage adds its input
    batch_norm: bool = True
    relu: bool = True

    @property
    def cut(self) -> int:
        return 1 << (len(self.stages) - 1)

    @property
    def summary(self) -> str:
        widths = "/".join("-".join(map(str, stage)) for stage in self.stages)
        return (
            f"plain {widths}" + " res" * self.residual + " no-bn" * (not self.batch_norm) + " no-relu" * (not self.relu)
        )


class DirectNeck(Value):
    """Hands the backbone's last map to the head as it is."""

    kind: Literal["direct"] = "direct"
    levels: ClassVar[tuple[int, ...]] = ()  # it has neither of its own
    width: ClassVar[int] = 0

    @property
    def summary(self) -> str:
        return ""


class ClassHead(Value):
    """One linear layer on the means of a `grid` x `grid` division of the map."""

    kind: Literal["class"] = "class"
    grid: int = Field(default=1, ge=1, le=16)

    @property
    def summary(self) -> str:
        return f"grid {self.grid}" if self.grid > 1 else ""


class EmbedHead(Value):
    """The same with a BatchNorm after it, and the loss that trains it. None means the loss's own default."""

    kind: Literal["embed"] = "embed"
    grid: int = Field(default=1, ge=1, le=16)
    dimension: int = Field(default=128, ge=2, le=4096)
    loss: Loss = "cosface"
    exclusive: float = Field(default=0.0, ge=0, le=1000)  # the weight of RegularFace's regulariser
    margin: float | None = Field(default=None, ge=0, le=8)
    scale: float | None = Field(default=None, gt=0, le=1000)

    @property
    def objective(self) -> str:
        return self.loss + (f"+exclusive {self.exclusive:g}" if self.exclusive else "")

    @property
    def summary(self) -> str:
        return f"grid {self.grid}, " * (self.grid > 1) + f"d{self.dimension} {self.objective}"
