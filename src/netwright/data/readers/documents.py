"""JSON, YAML and XML files as plain values, within the limits on their size and nesting."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from netwright.core.errors import InputError
from netwright.core.files import SETTINGS, SINGLE, read_bytes, read_text

_MOST_DEPTH, _MOST_VALUES = 100, 2_000_000  # the second is for YAML and XML, whose references can multiply
_NOT_STRUCTURE = bytes(each for each in range(256) if each not in b'[]{}"')


def read_json(file: Path, convert: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`convert` is given each object as it is parsed, and may return something smaller."""
    text = read_text(file)
    _require_shallow(file, text)
    try:
        return json.loads(text, object_hook=convert)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}, column {error.colno}: malformed JSON ({error.msg}).") from None
    except ValueError:
        raise InputError(f"{file} has a number with thousands of digits.") from None


def _require_shallow(file: Path, text: str) -> None:
    outline = re.sub(r"\\.", "", text).encode().translate(None, _NOT_STRUCTURE)
    marks = np.frombuffer(outline, np.uint8)
    brackets = marks[(np.bitwise_xor.accumulate(marks == ord('"')) == 0) & (marks != ord('"'))]
    if (
        np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1)).cumsum(dtype=np.int32).max(initial=0)
        > _MOST_DEPTH
    ):
        raise _too_deep(file)


def read_yaml(file: Path) -> Any:
    try:
        # BaseLoader builds only strings, lists and mappings, so a class called "no" or "007" keeps its name.
        document = yaml.load(read_text(file, SETTINGS).replace("\t", "  "), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{file}{place}: malformed YAML ({getattr(error, 'problem', 'unreadable character')})."
        ) from None
    except RecursionError:
        raise _too_deep(file) from None
    return _bounded(file, document, lambda v: v.values() if isinstance(v, dict) else v if isinstance(v, list) else ())


def read_xml(file: Path, most: int = SINGLE) -> ElementTree.Element:
    try:
        return _bounded(file, ElementTree.fromstring(read_bytes(file, most)), iter)
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: malformed XML ({error}).") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{file} declares an encoding that cannot be read ({error}). Save it as UTF-8.") from None


def xml_root(file: Path) -> str | None:
    """The outermost element's name. None if the file is damaged before it."""
    try:
        with file.open("rb") as stream:
            return next(ElementTree.iterparse(stream, ("start",)))[1].tag
    except ElementTree.ParseError, ValueError, LookupError:
        return None


@contextmanager
def naming(place: object) -> Iterator[None]:
    """A missing or unsuitable value within the block is a fault in the user's file, at `place`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: the field {error} is missing.") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError, RecursionError, OSError) as error:
        raise InputError(f"{place}: {error}.") from None


def _bounded(file: Path, root: Any, children: Callable[[Any], Iterable[Any]]) -> Any:
    level, room = [root], _MOST_VALUES
    for _ in range(_MOST_DEPTH + 1):
        level = list(itertools.islice((child for value in level for child in children(value)), room + 1))
        if (room := room - len(level)) < 0:
            raise InputError(f"{file} holds more than the limit of {_MOST_VALUES:,} values.")
        if not level:
            return root
    raise _too_deep(file)


def _too_deep(file: Path) -> InputError:
    return InputError(f"{file} is nested too deeply. The limit is {_MOST_DEPTH} levels.")
