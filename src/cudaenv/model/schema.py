"""Checks stored data against the TypedDicts that describe it."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

from cudaenv.errors import CudaenvError

T = TypeVar("T")


def checked(value: object, shape: type[T]) -> T:
    """Return `value` without unknown keys. Raise ValueError, naming the field, if it has another shape."""
    import msgspec

    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def format_of(value: object, newest: int, path: Path) -> int:
    """Return the format number of a stored document, refusing one that is newer than `newest`."""
    number = value.get("format") if isinstance(value, dict) else None
    if not isinstance(number, int):
        raise ValueError("it has no format number")
    if number > newest:
        raise CudaenvError("newer-format", f"{path} was written by a newer cudaenv", "upgrade cudaenv")
    return number
