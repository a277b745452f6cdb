"""What a classifier or an embedder says of one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

CLASSIFIER_OUTPUTS, EMBEDDER_OUTPUTS = ("scores",), ("embedding",)  # of model.onnx: [N, classes] and [N, dimension]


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


@dataclass(frozen=True, eq=False)
class Embedding:
    embedding: NDArray[np.float32]  # of unit length

    def to_dict(self) -> dict[str, Any]:
        return {"embedding": self.embedding.astype(float).round(8).tolist()}
