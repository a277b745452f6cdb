"""Notes on the data, as a run keeps and shows them."""

from collections.abc import Iterable, Mapping

# These speak of the whole set, and name no file.
_GENERAL = {"split", "small-validation", "near-duplicate", "pixel-range", "task", "tiny", "seen-identity"}
_OF_CLASSES = {"class", "unscored-class"}


def shareable(notes: Iterable[Mapping[str, str]], identities: bool) -> list[dict[str, str]]:
    """Of a note that could name a file or a person, only the kind remains."""
    kinds = _GENERAL if identities else _GENERAL | _OF_CLASSES
    return [{"kind": note["kind"], "message": note["message"] * (note["kind"] in kinds)} for note in notes]
