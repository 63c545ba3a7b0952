"""What a build read besides its cache key: secrets in its options, and the variables that its build files name."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.build import systems
from cudaenv.model.desired import Build
from cudaenv.system import files

RECORD = "inputs.json"
# cudaenv sets these itself, or they differ from shell to shell.
IGNORED = re.compile(
    r"PATH|PWD|OLDPWD|HOME|SHELL|TERM|USER|MAX_JOBS|VIRTUAL_ENV|CONDA_\w+|LD_LIBRARY_PATH|CUDA_(HOME|PATH)"
)


def _digest(names: list[str], build: Build, environ: Mapping[str, str]) -> str:
    plain = variables.undo(environ)
    return hashlib.sha256(json.dumps([build["options"], [plain.get(name) for name in names]]).encode()).hexdigest()


def record(entry: Path, source: Path, build: Build, environ: Mapping[str, str]) -> None:
    """Store the names of the variables, and a digest of their values and the options, beside a build's results."""
    paths = (source / name for names in systems.MARKS.values() for name in names)
    text = "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())
    names = sorted(name for name in set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", text)) if not IGNORED.fullmatch(name))
    files.write(entry / RECORD, json.dumps({"names": names, "digest": _digest(names, build, environ)}))


def are_same(entry: Path, build: Build, environ: Mapping[str, str]) -> bool:
    """Return whether a cached build had these inputs. Version 0.1 recorded none, and its builds still count."""
    with suppress(FileNotFoundError):
        stored = json.loads((entry / RECORD).read_bytes())
        return bool(stored["digest"] == _digest(stored["names"], build, environ))
    return True
