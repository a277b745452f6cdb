"""Durations, lengths and sizes as users type them."""

import math
import re

from netwright.core.errors import InputError

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_METRES = {"nm": 1e-9, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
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


def parse_length(value: str | float, what: str) -> float:
    """Metres, from text such as "632.8nm" or "30 cm". Text needs its unit; a number is in metres."""
    if isinstance(value, str):
        match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*(\D+?)\s*", value.lower())
        metres = float(match[1]) * _METRES.get(match[2], 0) if match else 0
    else:
        metres = value
    if not 0 < metres < math.inf:
        raise InputError(f"{what} {value!r} is not a positive length. Write it like 632.8nm, 12.5um, 2mm or 1m.")
    return metres


def format_length(metres: float) -> str:
    unit = next((unit for unit in ("m", "mm", "um") if metres >= _METRES[unit]), "nm")
    return f"{metres / _METRES[unit]:.3g}{unit}"


def parse_size(value: str | tuple[int, int]) -> tuple[int, int]:
    """Width and height from "640x480", or from "640" for a square."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", value.strip().lower())
    if not match:
        raise InputError(f"The size {value!r} is not WIDTHxHEIGHT, such as 640x480.")
    return int(match[1]), int(match[2] or match[1])
