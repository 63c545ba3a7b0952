"""The files of an installed distribution."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.probe import installed
from cudaenv.system import files


def normal(site: Path, name: str) -> Path:
    return Path(os.path.normpath(site / name))


def existing_files(info: Path) -> list[str]:
    """Return an installed distribution's files, relative to site-packages."""
    listed = {entry.path for entry in installed.record(info)} | {f"{info.name}/{name}" for name, _ in files.walk(info)}
    site = str(info.parent)
    paths = {name: os.path.join(site, name) for name in listed}
    return sorted(name for name, path in paths.items() if os.path.isfile(path) or os.path.islink(path))
