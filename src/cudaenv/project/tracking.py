"""Keeping `cudaenv.toml`, `cudaenv.lock` and the remembered request current as a prefix changes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State, Wishes
from cudaenv.project import locate, remembered


def manifest_for(prefix: Prefix) -> Path | None:
    """The working folder's `cudaenv.toml`, if it is about this prefix. Reading it early also finds its faults early."""
    path = Path.cwd() / locate.MANIFEST
    if not path.exists():
        return None
    try:
        meant = locate.find(None)
    except CudaenvError as error:
        if error.code not in ("no-prefix", "ambiguous-prefix"):
            raise
        return path
    return path if os.path.realpath(meant.path) == os.path.realpath(prefix.path) else None


def record(
    prefix: Prefix, state: State, touched: Iterable[str] = (), dropped: Iterable[str] = (), wishes: Wishes | None = None
) -> None:
    """Only what a command touched is written, so edits that the user has not synced yet stay."""
    remembered.save(prefix, state)
    if path := manifest_for(prefix):
        from cudaenv.project import editing, lockfile, manifest

        toolkits = {minor: state["toolkits"][minor] for minor in touched}
        editing.update(path, toolkits, list(dropped), prefix.current() or "", wishes or {})
        requests = manifest.read(path).toolkits
        old = lockfile.read(path.with_name(locate.LOCK), requests)
        locked = {minor: toolkit for minor, toolkit in {**old.toolkits, **toolkits}.items() if minor in requests}
        lockfile.write(
            path.with_name(locate.LOCK), lockfile.Lock(locked, state["wheels"].get("bitsandbytes", old.optimizer))
        )
