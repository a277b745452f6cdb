"""Using an embedder: whether two images show one identity, and which of a gallery's an image shows."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netwright.core.errors import InputError
from netwright.core.folders import is_image, list_files
from netwright.runtime import impostors
from netwright.runtime.card import Matching
from netwright.runtime.image_level import Embedding
from netwright.runtime.model import Model, Source

UNKNOWN = "unknown"
FALSE_MATCH_RATE = 0.02  # the share of strangers who may be given a name
_FEWEST_IDENTITIES, _EQUAL_WEIGHT = 10, 30  # in a gallery: for it to count at all, and as much as validation


@dataclass(frozen=True)
class Verification:
    same: bool
    similarity: float  # the cosine between the embeddings
    threshold: float


@dataclass(frozen=True)
class Identification:
    identity: str  # `nearest`, or "unknown"
    known: bool
    nearest: str
    similarity: float
    threshold: float


def verify(model: Model, a: Source, b: Source, threshold: float | None = None) -> Verification:
    threshold = _checked(threshold, _matching(model).verify)
    similarity = float(np.clip(model.predict(a).embedding @ model.predict(b).embedding, -1, 1))
    return Verification(similarity >= threshold, similarity, threshold)


class Gallery:
    """Known identities, embedded once. `images` maps each name to its images, or is a folder that holds, for each
    identity, a folder of images or one image with its name. Unless a `threshold` is given, it follows from the
    gallery's size, so that at most about `false_match_rate` of strangers get a name."""

    def __init__(
        self,
        model: Model,
        images: str | os.PathLike[str] | Mapping[str, Sequence[Source]],
        *,
        threshold: float | None = None,
        false_match_rate: float | None = None,
    ) -> None:
        matching, rate = _matching(model), FALSE_MATCH_RATE if false_match_rate is None else false_match_rate
        self.model, self.threshold = model, _checked(threshold, matching.identify)
        if not 0 < rate < 1 or None not in (threshold, false_match_rate):
            raise InputError("--false-match-rate is a share between 0 and 1, and takes the place of --threshold.")
        entries = (
            [(name, each) for name in images for each in images[name]]
            if isinstance(images, Mapping)
            else _listed(Path(images))
        )
        self.skipped: list[InputError] = []  # for each file in the folder that could not be used
        found = model.stream_past_errors(each for _, each in entries)
        usable = []
        for (name, _), result in zip(entries, found, strict=True):
            if not isinstance(result, InputError):
                usable.append((name, result.embedding))
            elif isinstance(images, Mapping):
                raise result
            else:
                self.skipped.append(result)
        if not usable:
            raise self.skipped[0] if self.skipped else InputError(f"The gallery {images} holds no images.")
        self._names, self._embeddings = [name for name, _ in usable], np.stack([each for _, each in usable])
        if threshold is None:
            self.threshold = self._threshold(matching, rate)

    def _threshold(self, matching: Matching, rate: float) -> float:
        """The gallery's identities are strangers to each other. The more there are, the more their evidence counts
        beside that of the validation identities, which may be easier or harder to tell apart."""
        count, own = len(set(self._names)), impostors.impostor_cosines(self._embeddings, np.array(self._names))
        if not matching.impostors:  # as in a model that was saved without them
            return max(matching.identify, impostors.threshold(own, len(self._names), rate) if own else -1)
        weight = count / (count + _EQUAL_WEIGHT) if own and count >= _FEWEST_IDENTITIES else 0
        table = weight * np.array(own or 0) + (1 - weight) * np.array(matching.impostors)
        return max(matching.verify, impostors.threshold(table.tolist(), len(self._names), rate))

    def identify(self, image: Source) -> Identification:
        return self.match(self.model.predict(image))

    def stream(self, images: Iterable[Source]) -> Iterator[Identification]:
        return map(self.match, self.model.stream(images))

    def match(self, found: Embedding) -> Identification:
        similarities = self._embeddings @ found.embedding
        nearest, similarity = self._names[similarities.argmax()], min(float(similarities.max()), 1.0)
        known = similarity >= self.threshold
        return Identification(nearest if known else UNKNOWN, known, nearest, similarity, self.threshold)


def _listed(folder: Path) -> list[tuple[str, Source]]:
    if not folder.is_dir():
        raise InputError(f"The gallery {folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    files = filter(is_image, list_files(folder))
    return [
        (file.stem if file.parent == folder else file.parent.relative_to(folder).as_posix(), file) for file in files
    ]


def _matching(model: Model) -> Matching:
    if not model.card.matching:
        raise InputError(f"{model.path} is a model for the task {model.card.task}. Comparing images needs an embedder.")
    return model.card.matching


def _checked(threshold: float | None, usual: float) -> float:
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"The threshold is a cosine, from -1 to 1, not {threshold}.")
    return usual if threshold is None else threshold
