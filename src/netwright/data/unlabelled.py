"""Images without labels, and the masks that a model gives them."""

import io
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from netwright.core.errors import InputError
from netwright.core.folders import is_image, list_files
from netwright.core.images import Pixels
from netwright.data.dataset import Dataset, Note, Sample
from netwright.data.probing import Probe, probe_all

MOST_IMAGES = 50_000


def with_unlabelled(dataset: Dataset, folder: Path, *, required: bool = True) -> Dataset:
    """In random order, so that any first part is a fair one. Copies of labelled images are left out, which keeps
    those of validation and test out of training."""
    paths = [each for each in list_files(folder) if is_image(each)] if folder.is_dir() else []
    if not paths and not required:
        note = Note("unlabelled", str(folder), "no longer holds the unlabelled images; the run goes on without them")
        return replace(dataset, notes=[*dataset.notes, note])
    if not paths:
        raise InputError(f"--unlabelled {folder} should be a folder with images in it.")
    chosen = random.Random(0).sample(paths, min(len(paths), MOST_IMAGES))
    seen, samples, notes = {each.digest for each in dataset.split("all")}, [], []
    for path, probe in zip(chosen, probe_all(chosen), strict=True):
        if not isinstance(probe, Probe):
            notes.append(Note("unlabelled-unreadable", str(path), f"{probe.cause}; skipped"))
        elif probe.digest not in seen:
            seen.add(probe.digest)
            samples.append(unlabelled_sample(path, probe))
    if required and not samples:
        raise InputError(f"--unlabelled {folder} has no readable image that is not in {dataset.path} already.")
    reasons = {
        "that are labelled, or copies of others": len(chosen) - len(samples) - len(notes),
        f"beyond the {MOST_IMAGES:,} that can be used": len(paths) - len(chosen),
    }
    notes += _left_out(folder, reasons.items())
    return replace(dataset, unlabelled=samples, notes=dataset.notes + notes)


def unlabelled_sample(path: Path, probe: Probe) -> Sample:
    nothing = np.zeros(0, np.int64)
    return Sample(path, probe.size, probe.digest, np.zeros((0, 4), np.float32), nothing, nothing)


def _left_out(folder: Path, reasons: Iterable[tuple[str, int]]) -> list[Note]:
    return [Note("unlabelled", str(folder), f"has {count} image(s) {why}; skipped") for why, count in reasons if count]


@dataclass(frozen=True)
class PredictedMask:
    png: bytes

    @classmethod
    def of(cls, labels: Pixels) -> Self:
        Image.fromarray(labels).save(stream := io.BytesIO(), "PNG", compress_level=1)
        return cls(stream.getvalue())

    def read(self) -> Pixels:
        return np.asarray(Image.open(io.BytesIO(self.png)))

    def content(self) -> bytes:
        return self.png
