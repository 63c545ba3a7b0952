"""The folders under `toolkits/`. Each says what it holds, so the state alone decides which is in place."""

from __future__ import annotations

import json
import os
from pathlib import Path

from cudaenv.conda import cache
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Package, Toolkit
from cudaenv.system import files

IDENTITY = ".cudaenv-packages"


def identity(minor: str, packages: list[Package]) -> str:
    return "".join(f"{line}\n" for line in [minor, *sorted(map(cache.key, packages))])


def holds(folder: Path, minor: str, toolkit: Toolkit) -> bool:
    marker = folder / IDENTITY
    return marker.is_file() and marker.read_text() == identity(minor, toolkit["packages"])


def damaged(folder: Path, packages: list[Package], thorough: bool) -> bool:
    """Whether a linked file has gone. If `thorough`, files that the cache no longer vouches for are hashed too."""
    for package in packages:
        try:
            record = folder / "conda-meta/{name}-{version}-{build}.json".format(**package)
            listed = json.loads(record.read_bytes())["paths_data"]["paths"]
        except (OSError, ValueError, KeyError):
            return True
        suspect = thorough and not cache.held_sha256(package)
        for entry in listed or []:
            path = f"{folder}/{entry['_path']}"
            if not os.path.lexists(path):
                return True
            # Two packages can write one path, such as LICENSE; libraries and programs have one owner.
            checked = (
                suspect and "/" in entry["_path"] and entry["path_type"] == "hardlink" and not os.path.islink(path)
            )
            if checked and cache.sha256_of(Path(path)) != entry.get("sha256_in_prefix"):
                return True
    return False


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
