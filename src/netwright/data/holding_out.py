"""Makes a validation split of images that are no relatives of those left for training."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from netwright.core.depth import PixelRange
from netwright.core.errors import InputError
from netwright.data.dataset import Note, Sample
from netwright.data.similarity import in_name_order, near_duplicates
from netwright.data.splitting import MOST_VALIDATION_IMAGES, VALIDATION_SHARE

Group = list[Sample]


def hold_out_images(
    samples: list[Sample], group_by: str | None, pixel_range: PixelRange | None, path: Path, notes: list[Note]
) -> tuple[list[Sample], list[Sample]]:
    """Whole groups go to validation, in an order that depends on the images' names alone."""
    links = list(_declared_links(samples, group_by))
    declared = _joined(samples, links)
    groups = _joined(samples, links + [(a.digest, b.digest) for a, b in near_duplicates(samples, pixel_range)])
    classes = 1 + max(int(sample.labels.max(initial=0)) for sample in samples)
    left, free, held, cut = _counts(samples, classes), [], [], 0
    for group in groups:
        counts = _counts(group, classes) if len(group) > 1 else None
        # Training cannot spare a series that is most of the set, or all of a class. Its end is the next best thing.
        vital = counts is not None and (2 * len(group) > len(samples) or 0 < counts.max() == left[counts.argmax()])
        if vital and len(parts := _joined(sorted(group, key=in_name_order), links)) > 1:
            held += [each for part in parts[-max(1, round(VALIDATION_SHARE * len(parts))) :] for each in part]
            cut += len(group)
        else:
            free.append(group)
    if cut:
        message = f"has {cut} near-duplicates in series that training cannot spare, so their ends are used to validate"
        notes.append(Note("near-duplicate", str(path), f"{message}, and scores there are optimistic"))
    elif len(groups) < 0.9 * len(declared):
        message = f"has near-duplicates; its {len(samples)} images were split as {len(groups)} groups"
        notes.append(Note("near-duplicate", str(path), message))
    chosen = set(_choose(free, held, len(samples), left - _counts(held, classes)))
    return [sample for sample in samples if sample not in chosen], [sample for sample in samples if sample in chosen]


def _choose(groups: list[Group], held: Group, total: int, left: NDArray[np.int64]) -> Group:
    """`held` and enough of `groups`. `left` counts the images of each class that are not in `held`."""
    groups.sort(key=lambda group: hashlib.sha256(min(s.path.stem for s in group).encode(errors="replace")).digest())
    wanted, seen = min(max(1, round(VALIDATION_SHARE * total)), MOST_VALIDATION_IMAGES), _counts(held, len(left))
    few = 2 * len(groups) < total  # then chance would leave whole classes out of validation
    for picky in (True, False):
        for group in groups:
            blank = bool(group[0].mask) and np.count_nonzero(seen) < 2  # rare defects would often be missed
            if len(held) >= wanted and (seen.all() or not (few or blank) or 2 * len(held) >= total):
                break
            taken = _counts(group, len(left))
            # Training keeps an example of every class and most images, and validation gets some object, if they can.
            suits = (left > taken)[taken > 0].all() and len(group) <= total / 2 and (held or taken.any())
            needed = len(held) < wanted or (taken > 0)[seen == 0].any()
            if needed and len(held) + len(group) < total and (suits or not picky):
                held, left, seen = held + group, left - taken, seen + taken
        if held:
            break
    return held


def _counts(samples: Sequence[Sample], classes: int) -> NDArray[np.int64]:
    """The images of each class."""
    return np.bincount([label for sample in samples for label in set(sample.labels.tolist())], minlength=classes)


def _declared_links(samples: list[Sample], group_by: str | None) -> Iterator[tuple[str, str]]:
    """From an image's digest to its declared group, its match of `group_by`, or the photo that Roboflow copied."""
    try:
        pattern = re.compile(group_by or r"^(.*)\.rf\.")
    except re.error as error:
        raise InputError(f"--group-by {group_by!r} is not a regular expression: {error}.") from None
    for sample in samples:
        match = pattern.search(sample.path.name) or pattern.search(sample.path.as_posix())
        if group_by and not match:
            raise InputError(f"--group-by {group_by!r} does not match {sample.path}.")
        keys = sample.group, match and f"name {match.groups() or match[0]}"
        yield from ((sample.digest, key) for key in keys if key)


def _joined(samples: list[Sample], links: Iterable[tuple[Hashable, Hashable]]) -> list[Group]:
    """The groups that links between digests make, in the order of their first samples."""
    parent: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    for a, b in links:
        parent[root(a)] = root(b)
    groups = defaultdict(list)
    for sample in samples:
        groups[root(sample.digest)].append(sample)
    return list(groups.values())
