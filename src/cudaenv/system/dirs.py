"""Folders outside any prefix."""

from __future__ import annotations

import os
import zlib
from functools import cache
from pathlib import Path


def cache_dir() -> Path:
    """Everything here can be fetched or computed again."""
    if chosen := os.environ.get("CUDAENV_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return _usual_cache_dir()


@cache
def _usual_cache_dir() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("cudaenv")


def state_dir() -> Path:
    import platformdirs

    return platformdirs.user_state_path("cudaenv")


def short_name(path: Path) -> str:
    """A file name that stands for `path`. Two paths can share one, so the file must also say which it is about."""
    raw = os.fsencode(path)
    return f"{zlib.crc32(raw):08x}{zlib.adler32(raw):08x}"
