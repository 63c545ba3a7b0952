"""The folders under `toolkits/`. Each says what it holds, so the state alone decides which is in place."""

from __future__ import annotations

import json
import os
from pathlib import Path

from cudaenv import files
from cudaenv.conda import cache
from cudaenv.prefix import Prefix
from cudaenv.state import Package, Toolkit

IDENTITY = ".cudaenv-packages"


def identity(minor: str, packages: list[Package]) -> str:
    return "".join(f"{line}\n" for line in [minor, *sorted(map(cache.key, packages))])


def holds(folder: Path, minor: str, toolkit: Toolkit) -> bool:
    marker = folder / IDENTITY
    return marker.is_file() and marker.read_text() == identity(minor, toolkit["packages"])


def damaged(folder: Path) -> bool:
    """Whether a file that libmamba linked has gone."""
    records = (json.loads(path.read_bytes()) for path in folder.glob("conda-meta/*.json"))
    try:
        return not all(os.path.lexists(f"{folder}/{name}") for record in records for name in record["files"])
    except (ValueError, KeyError):
        return True


def arrange(prefix: Prefix, toolkits: dict[str, Toolkit]) -> None:
    """Rename the folder that holds each toolkit into place. What it replaces stays until `sweep`, for undo."""
    base = prefix.root / "toolkits"
    for minor, toolkit in toolkits.items():
        final = prefix.toolkit(minor)
        spare = next((base / n for n in files.listdir(base) if n[0] == "." and holds(base / n, minor, toolkit)), None)
        if spare and not holds(final, minor, toolkit):
            if final.exists():
                final.rename(base / f".old-{os.urandom(4).hex()}")
            spare.rename(final)


def sweep(prefix: Prefix, toolkits: dict[str, Toolkit]) -> None:
    for kind in ("views", "toolkits"):
        for name in files.listdir(prefix.root / kind):
            if name not in toolkits:
                if (prefix.root / kind / name).is_dir():  # first, so that half a folder never claims to be whole
                    files.remove(prefix.root / kind / name / IDENTITY)
                files.remove(prefix.root / kind / name)
