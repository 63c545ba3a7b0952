"""Which prefix a project's `cudaenv.toml` and `cudaenv.lock` are about. Changes to any other leave them alone."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from cudaenv import events
from cudaenv.model.desired import satisfies
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.project import locate
from cudaenv.system import dirs, files

FORMAT = 1


def record_path(folder: Path) -> Path:
    return dirs.state_dir() / "projects" / f"{dirs.short_name(folder)}.json"


def assign(folder: Path, prefix: Prefix) -> None:
    """Record this user's prefix for a project whose file names none, as the prefix is elsewhere on each machine."""
    try:
        files.write(record_path(folder), json.dumps({"format": FORMAT, "project": str(folder), "prefix": str(prefix)}))
    except OSError as error:
        events.listener.warn(f"could not remember that {prefix} belongs to this project: {error}")


def prefixes_of(folder: Path) -> list[Path]:
    """Return the project's prefix: the one that its file names, else the one assigned to it, else its own envs."""
    from cudaenv.project import envs, manifest

    if named := manifest.read(folder / locate.MANIFEST).prefix:
        return [folder / os.path.expanduser(named)]
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(record_path(folder).read_bytes())
        if (record["format"], record["project"]) == (FORMAT, str(folder)) and os.path.isdir(record["prefix"]):
            return [Path(record["prefix"])]
    return envs.own(folder)


def manifest_for(folder: Path, prefix: Prefix, state: State) -> Path | None:
    """Return the folder's `cudaenv.toml` if it is about this prefix.

    A project without a prefix takes the active env, unless that holds a toolkit which the file does not ask for.
    """
    path = folder / locate.MANIFEST
    if not path.exists():
        return None
    if prefixes := prefixes_of(folder):
        return path if prefix.path.resolve() in [other.resolve() for other in prefixes] else None
    from cudaenv.project import manifest

    listed, active = manifest.read(path).desired["toolkits"], locate.active_env()
    fits = all(minor in listed and satisfies(held, listed[minor]) for minor, held in state["toolkits"].items())
    return path if fits and active and active.resolve() == prefix.path.resolve() else None
