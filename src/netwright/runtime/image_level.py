"""What a classifier or an embedder says of one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Classification:
    scores: NDArray[np.float32]  # for each of `classes`; they sum to 1
    classes: Sequence[str]
    class_ids: Sequence[int | str]

    @property
    def label(self) -> str:
        return self.classes[int(self.scores.argmax())]

    @property
    def class_id(self) -> int | str:
        return self.class_ids[int(self.scores.argmax())]

    @property
    def score(self) -> float:
        return float(self.scores.max())

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, "score": round(self.score, 6), "class_id": self.class_id}

    def describe(self) -> str:
        return f"{self.label} ({self.score:.3f})"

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
