"""What a model or a run knows of its own data. It settles what would be ambiguous in more data of that kind."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netwright.core.files import Value
from netwright.core.skeleton import Skeleton


class Conventions(Value):
    """The options with which a run read its data."""

    format: str | None = None
    label_frame: str | None = None
    void: str | int | None = None
    class_depth: int | None = None
    label_column: str | None = None
    mask_folder: str | None = None
    own_class_names: bool = False  # whether --class-names replaced any in the data


class Known(NamedTuple):
    classes: Sequence[str] = ()
    class_ids: Sequence[int | str] = ()
    void: Sequence[int | str] = ()  # values in masks
    conventions: Conventions = Conventions()
    skeleton: Skeleton | None = None


NOTHING_KNOWN = Known()


def respelt(names: Iterable[str], known: Sequence[str]) -> list[str]:
    """Each name as `known` spells it, where just one of those differs from it in letter case alone."""
    counts, exact = Counter(name.casefold() for name in known), set(known)
    spellings = {name.casefold(): name for name in known if counts[name.casefold()] == 1}
    return [name if name in exact else spellings.get(name.casefold(), name) for name in names]
