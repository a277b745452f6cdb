"""The choices of a decoupled convolution (arXiv 1804.08071)."""

from typing import Literal, Self

from pydantic import model_validator

from netwright.core.files import Value

Magnitude = Literal["sphere", "ball", "tanh", "linear", "seg", "log", "mix"]
Angular = Literal["linear", "cosine", "sigmoid", "square-cosine"]
Weighting = Literal["none", "linear", "joint", "separate"]
Remedy = Literal["none", "projection", "weighted-gradients"]


class Operator(Value):
    magnitude: Magnitude = "tanh"
    angular: Angular = "cosine"
    weighting: Weighting = "none"  # how the kernel's own norm enters
    remedy: Remedy = "none"  # for the growth of kernels whose norm does not enter
    learn_curvature: bool = False  # of the sigmoid

    @model_validator(mode="after")
    def _is_defined(self) -> Self:
        if self.weighting in ("joint", "separate") and self.magnitude != "tanh":
            raise ValueError("joint and separate weighting are defined for the tanh magnitude only")
        if self.weighting != "none" and self.remedy != "none":
            raise ValueError("a weighted operator uses its kernel's norm, so it takes no remedy")
        if self.learn_curvature and self.angular != "sigmoid":
            raise ValueError("only the sigmoid has a curvature to learn")
        return self

    @property
    def summary(self) -> str:
        return f"{self.magnitude}-{self.angular}" + f" {self.weighting}-weighted" * (self.weighting != "none")
