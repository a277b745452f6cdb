"""What a classifier or an embedder says of one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from netwright.runtime.results import Result

_TOP = 5


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Result):
    scores: NDArray[np.float32]  # for each of `classes`; they sum to 1
    classes: Sequence[str]
    class_ids: Sequence[int | str]
    index: int  # of the answer: the likeliest class, unless thresholds have been tuned
    known: bool = True  # whether the image is like the training data, and the answer reaches any threshold

    @property
    def label(self) -> str:
        return self.classes[self.index]

    @property
    def class_id(self) -> int | str:
        return self.class_ids[self.index]

    @property
    def score(self) -> float:
        return float(self.scores[self.index])

    @property
    def top(self) -> list[dict[str, Any]]:
        """The five likeliest classes."""
        order = np.argsort(-self.scores, kind="stable")[:_TOP]
        return [{"label": self.classes[i], "score": round(float(self.scores[i]), 6)} for i in order]

    def rows(self) -> list[dict[str, Any]]:
        return self.top

    def paint(self, image: Image.Image) -> Image.Image:
        from netwright.runtime.drawing import draw_label

        return draw_label(image, self)

    def to_dict(self) -> dict[str, Any]:
        answer = {"label": self.label, "score": round(self.score, 6), "class_id": self.class_id}
        return answer | {"known": self.known, "top": self.top}

    def describe(self) -> str:
        return f"{self.label} ({self.score:.3f})" + ", unknown" * (not self.known)

    def to_row(self) -> list[tuple[str, object]]:
        return [("label", self.label), ("score", round(self.score, 6))]


@dataclass(frozen=True, eq=False)
class Embedding:
    embedding: NDArray[np.float32]  # of unit length

    def to_dict(self) -> dict[str, Any]:
        return {"embedding": self.embedding.astype(float).round(8).tolist()}

    def describe(self) -> str:
        return " ".join(f"{value:.4f}" for value in self.embedding)

    def to_row(self) -> list[tuple[str, object]]:
        return [(str(i), value) for i, value in enumerate(self.embedding)]
