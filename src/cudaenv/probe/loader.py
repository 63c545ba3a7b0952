"""Where the system's loader looks for a library that nothing else supplies."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache

from cudaenv.model.platform import PLATFORM
from cudaenv.system import process


@cache
def cached() -> dict[str, str]:
    """Return this platform's libraries in ld.so.cache."""
    listing = process.run(["/sbin/ldconfig", "-p"]).stdout
    return dict(reversed(re.findall(rf"^\t(\S+) \([^)]*{PLATFORM.loader_tag}[^)]*\) => (.+)$", listing, re.MULTILINE)))


def search_path(environ: Mapping[str, str]) -> list[str]:
    """Return the entries of LD_LIBRARY_PATH. An empty one means the working folder."""
    value = environ.get("LD_LIBRARY_PATH", "")
    return [entry or "." for entry in re.split("[:;]", value)] if value else []


def system_library(name: str) -> str | None:
    """Return the file that this process would get for `name`, or WSL's, leaving cudaenv's folders out."""
    folders = [folder for folder in search_path(os.environ) if "/opt/cudaenv/" not in folder]
    return next(filter(os.path.isfile, (f"{folder}/{name}" for folder in folders)), None) or standard_library(name)


def standard_library(name: str) -> str | None:
    """Return the file that a process without LD_LIBRARY_PATH would get for `name`, or WSL's."""
    in_folders = (f"{folder}/{name}" for folder in (*PLATFORM.loader_folders, PLATFORM.wsl_folder))
    return next(filter(os.path.isfile, [cached().get(name, ""), *in_folders]), None)
