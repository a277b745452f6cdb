"""Durations and sizes as users type them."""

import math
import re

from netwright.core.errors import InputError

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)")


def parse_duration(value: str | float, *, unit: str, what: str) -> float:
    """`value` in `unit`s, from text such as "1h30m" or "2.5ms". A bare number is already in `unit`s."""
    text = str(value).strip().lower()
    try:
        amount = float(text)
    except ValueError:
        parts = _PART.findall(text)
        known = not _PART.sub("", text) and all(name in _SECONDS for _, name in parts)
        amount = sum(float(count) * (_SECONDS[name] / _SECONDS[unit]) for count, name in parts) if known else 0.0
    if not 0 < amount < math.inf:
        raise InputError(f"{what} {value!r} is not a positive duration. Write it like 5ms, 90s, 5m or 1h30m.")
    return amount


def parse_size(value: str | tuple[int, int]) -> tuple[int, int]:
    """Width and height from "640x480", or from "640" for a square."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", value.strip().lower())
    if not match:
        raise InputError(f"The size {value!r} is not WIDTHxHEIGHT, such as 640x480.")
    return int(match[1]), int(match[2] or match[1])
