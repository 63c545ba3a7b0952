"""The builds that this user has agreed to run, by the project's root."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from cudaenv.model.desired import Build
from cudaenv.probe import build_sources
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import dirs, files


def _mark(folder: Path, build: Build) -> Path:
    identity = json.dumps([str(folder), build], sort_keys=True)
    return dirs.state_dir() / "approved" / hashlib.sha256(identity.encode()).hexdigest()


def given(snapshot: Snapshot, build: Build) -> bool:
    """Return whether the build was approved. A relative path starts at the project's root.

    Earlier releases made their marks for the working folder, with a path that was absolute or relative to it.
    """
    root, source = snapshot.folder, build["source"]
    path = build_sources.path_of(source, root)
    forms = [(root, source)]
    for folder in (root, snapshot.working_folder):
        forms.append((folder, build_sources.stored_text(source, root)))
        forms.append((folder, os.path.relpath(path, folder) if path else source))
    return any(_mark(folder, build | {"source": text}).exists() for folder, text in forms)


def give(snapshot: Snapshot, build: Build) -> None:
    files.write(_mark(snapshot.folder, build), "")
