"""Where the system's loader looks for a library that nothing else supplies."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cache

from cudaenv import process
from cudaenv.dirs import WSL

DEFAULT_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


@cache
def cached() -> dict[str, str]:
    """The x86-64 libraries in ld.so.cache."""
    listing = process.run(["/sbin/ldconfig", "-p"]).stdout
    return dict(reversed(re.findall(r"^\t(\S+) \([^)]*x86-64[^)]*\) => (.+)$", listing, re.MULTILINE)))


def search_path(environ: Mapping[str, str]) -> list[str]:
    """The entries of LD_LIBRARY_PATH. An empty one means the working folder."""
    value = environ.get("LD_LIBRARY_PATH", "")
    return [entry or "." for entry in re.split("[:;]", value)] if value else []


def system_library(name: str) -> str | None:
    """The file that this process would get for `name`, or WSL's, leaving cudaenv's folders out."""
    folders = [folder for folder in search_path(os.environ) if "/opt/cudaenv/" not in folder]
    candidates = [f"{folder}/{name}" for folder in folders]
    candidates += [cached().get(name, ""), *(f"{folder}/{name}" for folder in (*DEFAULT_FOLDERS, WSL))]
    return next(filter(os.path.isfile, candidates), None)
