"""Finds a font for a caption in any script."""

from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from PIL import ImageFont

_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "C:/Windows/Fonts",
)
_UNASSIGNED = "\U0010fffd"  # every font draws it as its missing glyph


@lru_cache(1024)
def lettered(text: str, size: int) -> tuple[str, Any]:
    """The text and a font that has all of it. If no installed font does, the text is spelt in Latin letters."""
    if text.isascii():
        return text, _font(None, size)
    if file := _covering(frozenset(each for each in text if not each.isascii() and not each.isspace())):
        return text, _font(file, size)
    from anyascii import anyascii

    return anyascii(text), _font(None, size)


@lru_cache(64)
def _font(file: Path | None, size: int) -> Any:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@lru_cache(1024)
def _covering(characters: frozenset[str]) -> Path | None:
    for file in _installed():
        with suppress(OSError):
            font = ImageFont.truetype(file, 16)
            missing = bytes(font.getmask(_UNASSIGNED))
            if all(bytes(font.getmask(each)) != missing for each in (*characters, "a", "0")):
                return file
    return None


@cache
def _installed() -> list[Path]:
    """Plain sans-serif fonts first. macOS has one that draws a placeholder for everything."""
    files = [file for folder in _FOLDERS for file in Path(folder).expanduser().rglob("*.[tToO][tT][fFcC]")]
    files = [file for file in files if file.stem != "LastResort"]
    return sorted(files, key=lambda file: ("sans" not in file.stem.lower(), len(file.stem), file))
