"""The builds that this user has agreed to run, by project folder."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from cudaenv.model.desired import Build
from cudaenv.system import dirs, files


def _mark(build: Build) -> Path:
    identity = json.dumps([os.getcwd(), build], sort_keys=True)
    return dirs.state_dir() / "approved" / hashlib.sha256(identity.encode()).hexdigest()


def given(build: Build) -> bool:
    """Return whether the build was approved, with its source as it is written or as an absolute path."""
    path = os.path.abspath(os.path.expanduser(build["source"]))
    return _mark(build).exists() or _mark(build | {"source": path}).exists()


def give(build: Build) -> None:
    files.write(_mark(build), "")
