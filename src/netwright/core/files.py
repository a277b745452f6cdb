"""Reading and writing the files that users and runs hold."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from netwright.core.errors import InputError, first_problem

MB = 1 << 20
LISTING = 2048 * MB
SINGLE = 32 * MB
SETTINGS = 4 * MB


def read_bytes(path: Path, most: int = LISTING) -> bytes:
    try:
        if (size := path.stat().st_size) > most:
            raise InputError(f"{path} has {size / MB:,.0f} MB, and the limit for such a file is {most // MB:,} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def read_start(path: Path, count: int) -> bytes:
    """Enough to tell what kind of file it is."""
    with path.open("rb") as stream:
        return stream.read(count)


def read_text(path: Path, most: int = LISTING) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, most)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that neither a reader nor a crash nor a full disk leaves half a file."""
    partial = partial_name(path)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Windows and its network shares refuse while a reader or a virus scanner has either file open."""
    for pause in (0.01, 0.03, 0.1, 0.3, 1, 3):
        with suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(pause)
    new.replace(path)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def require_new(path: Path, option: str) -> None:
    if path.exists():
        raise InputError(f"{path} already exists. Choose another {option}, or delete it first.")


class Value(BaseModel):
    """A frozen JSON value that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(read_text(path, SINGLE))
        except ValidationError as error:
            raise InputError(f"{path}: {first_problem(error)}") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")

    def replace(self, **changes: object) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})
