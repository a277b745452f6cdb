"""Paths outside a run. A run is passed on, so it keeps only a key to each, and the user's own folder has the rest."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

_KEY = re.compile(r"<place ([0-9a-f]{32})>")
_ABSOLUTE = re.compile(r"""(?<![\w.:/])(?:[A-Za-z]:\\|/)(?:[^\s/\\'"]+[/\\])+""")


def conceal(path: str) -> str:
    """The key to an absolute path."""
    name = hashlib.sha256(data := os.fsencode(path)).hexdigest()[:32]
    with suppress(OSError, RuntimeError):  # without a home, `resume` may need --data
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / name).write_bytes(data)
    return f"<place {name}>"


def reveal(text: str) -> str:
    """The path, if the text is a key that this user has."""
    with suppress(OSError, RuntimeError):
        if key := _KEY.fullmatch(text):
            return os.fsdecode((_folder() / key[1]).read_bytes())
    return text


def nearby(path: Path, run: Path) -> str:
    """The way from a run to a path, or nothing if that would spell out where the path is on this machine."""
    shared = next((each for each in (run, *run.parents) if path.is_relative_to(each)), None)
    if not shared or shared == shared.parent or Path("~").expanduser().parent.is_relative_to(shared):
        return ""
    return os.path.relpath(path, run)


def without_folders(message: str) -> str:
    """Absolute paths are cut down to their last names."""
    return _ABSOLUTE.sub("", message)


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "netwright", "places")
