"""Folders outside any prefix."""

from __future__ import annotations

import os
import zlib
from functools import cache
from pathlib import Path

from cudaenv.errors import CudaenvError


def cache_dir() -> Path:
    """Return the cache. Deleting what cudaenv keeps there breaks no prefix."""
    if chosen := os.environ.get("CUDAENV_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    return _usual_cache_dir()


@cache
def _usual_cache_dir() -> Path:
    import platformdirs

    if not os.environ.get("XDG_CACHE_HOME") and not has_home():
        message = "there is no home folder for cudaenv's cache: HOME is not set"
        raise CudaenvError("no-home", message, "set HOME, or set CUDAENV_CACHE_DIR to a folder that you can write to")
    return platformdirs.user_cache_path("cudaenv")


def has_home() -> bool:
    return os.path.isabs(os.path.expanduser("~"))


def state_dir() -> Path:
    """Return the folder for what cudaenv remembers of prefixes and projects. Without a home, it is in the cache."""
    import platformdirs

    if os.environ.get("XDG_STATE_HOME") or has_home():
        return platformdirs.user_state_path("cudaenv")
    return cache_dir() / "state"


def short_name(path: Path) -> str:
    """Return a file name that stands for `path`. Two paths can share one, so the file must name the path too."""
    raw = os.fsencode(path)
    return f"{zlib.crc32(raw):08x}{zlib.adler32(raw):08x}"
