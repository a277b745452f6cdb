"""The errors that callers are meant to catch."""

import errno
import importlib
import importlib.util
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

NO_MEMORY = re.compile(r"out of memory|MemoryError|(can't|cannot|failed to|unable to) (allocate|map )|bad.alloc", re.I)


class NetwrightError(Exception):
    """A failure with a message written for the user."""


class InputError(NetwrightError):
    """The user's files or options are at fault. The message names the cause and, where there is one, the remedy."""


class UnconvertibleError(InputError):
    """A runtime lacks what a network needs."""


class NoLabelsError(InputError):
    """The data has images, and nothing that could be their labels."""


def first_problem(error: ValidationError) -> str:
    """One line for the first fault that pydantic found: where it is, and what it is."""
    # A misspelt key is also a missing one, but its own name is the better clue.
    problem = min(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden")
    place = ".".join(str(part) for part in problem["loc"])
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def choose(option: str, value: str, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if value not in choices:
        raise InputError(f"{option} cannot be {value!r}. Choose from: {', '.join(choices)}.")
    return value


def optional(module: str, extra: str) -> Any:
    """A module that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        place = "." if importlib.util.find_spec("torch") else "./inference"
        command = f'pip install "{place}[{extra}]"'
        raise InputError(f"This needs the module {error.name}. In Netwright's clone, run: {command}") from None


def require_keywords(given: Collection[str], kind: Any) -> None:
    """For a call whose `**options` are the keys of a TypedDict, which Python does not check."""
    if unknown := set(given) - kind.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Each library says it in its own way, and exporters wrap it in errors of their own."""
    said = f"{type(error).__name__} {error}"
    return error is not None and (bool(NO_MEMORY.search(said)) or is_out_of_memory(error.__cause__))


def is_exhaustion(error: Exception) -> bool:
    """The machine is short of memory or of file handles, and the file in hand is not to blame."""
    return is_out_of_memory(error) or getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE)


def require_positive(option: str, count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"{option} should be at least 1, not {count}.")


def require_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed should be a whole number from 0, not {seed}.")
