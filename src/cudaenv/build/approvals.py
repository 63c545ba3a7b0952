"""The builds that this user has agreed to run, by project folder."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from cudaenv.model.state import Build
from cudaenv.system import dirs, files


def _mark(build: Build) -> Path:
    identity = json.dumps([os.getcwd(), build], sort_keys=True)
    return dirs.state_dir() / "approved" / hashlib.sha256(identity.encode()).hexdigest()


def given(build: Build) -> bool:
    return _mark(build).exists()


def give(build: Build) -> None:
    files.write(_mark(build), "")
