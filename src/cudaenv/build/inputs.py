"""What a build read besides its cache key: secrets, the variables that it names, and files at absolute paths."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cudaenv.activation import variables
from cudaenv.build import switches, tree
from cudaenv.build.attempt import Attempt
from cudaenv.model.desired import Build
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import dirs, files

RECORD = "inputs.json"
# cudaenv sets these itself, or they differ from shell to shell.
IGNORED = re.compile(
    r"PATH|PWD|OLDPWD|HOME|SHELL|TERM|USER|MAX_JOBS|VIRTUAL_ENV|CONDA_\w+|LD_LIBRARY_PATH|CUDA_(HOME|PATH)"
)
SEARCHED = re.compile(
    r"""(?<![\w-])(?:-[IL]|-isystem|-iquote|-include|--include-path)[ =]?("/[^"]+|'/[^']+|/[^\s"';]+)"""
)
ABSOLUTE = re.compile(r"""(?<![^\s"'=(;,:])/[\w.+@~-][^\s"';,:()]*""")
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
# Folders of the system, which hold much besides what a build reads.
NOT_WATCHED = re.compile(r"/[^/]*|/usr/local|/(usr/)?(local/)?(s?bin|lib\w*|share)(/.*)?|/(proc|sys|dev|run|etc)/.*")


def _digest(names: list[str], build: Build, environ: Mapping[str, str]) -> str:
    plain = variables.undo(environ)
    return hashlib.sha256(json.dumps([build["options"], [plain.get(name) for name in names]]).encode()).hexdigest()


def _files_digest(places: Iterable[str], since: int | None = None) -> str:
    """Return a digest of the sizes and times of the code at these places; none if some is newer than `since`."""
    found = (tree.listing(place) or [] if place.is_dir() else [place] for place in map(Path, places))
    paths = (path for listed in found for path in listed)
    code = [path for path in paths if tree.CODE.fullmatch(path.name) or "include" in path.parts]
    if since and any(os.path.isfile(path) and since < path.stat().st_mtime_ns <= time.time_ns() for path in code):
        return ""
    return hashlib.sha256(json.dumps([(str(path), tree.stamp(path)) for path in code]).encode()).hexdigest()


def _places(snapshot: Snapshot, attempt: Attempt, text: str, names: list[str]) -> list[str]:
    """Return the absolute paths that the build was given, and those in which its compilers searched."""
    plain = variables.undo(snapshot.variables)
    given = [*attempt.options, *(plain.get(name, "") for name in names)]
    found = {*ABSOLUTE.findall("\n".join([text, *given])), *(re.sub(r"^(-[IL]|[^/]*=)", "", word) for word in given)}
    ninja_files = (path for path in attempt.work.rglob("build.ninja") if path.is_file())
    for commands in (text, *given, *(path.read_text(errors="replace") for path in (attempt.log, *ninja_files))):
        found.update(place.lstrip("\"'") for place in SEARCHED.findall(commands))
    # The key has what matters of the env and the toolkit.
    covered = [
        snapshot.prefix.path.resolve(),
        dirs.cache_dir().resolve(),
        *(snapshot.env.sites if snapshot.env else ()),
    ]
    real = {os.path.realpath(place): place for place in sorted(found) if place[:1] == "/" and os.path.exists(place)}
    return sorted(
        place
        for path, place in real.items()
        if not NOT_WATCHED.fullmatch(path) and path not in (str(Path.home()), tempfile.gettempdir())
        if not any(map(Path(path).is_relative_to, covered))
    )


def _build_text(source: Path) -> str:
    """Return the text of every build file, and the absolute paths that C files include."""
    texts = []
    for path in filter(tree.is_code, tree.walk(source)):
        if tree.BUILD_FILE.fullmatch(path.name):
            texts.append(path.read_text(errors="replace"))
        elif tree.C_FILE.fullmatch(path.name):
            texts += [name for name in tree.INCLUDED.findall(path.read_text(errors="replace")) if name[0] == "/"]
    return "\n".join(texts)


def record(entry: Path, snapshot: Snapshot, attempt: Attempt, build: Build, started: int) -> None:
    """Store what was read, and digests of it, beside a build's results. The build began at the time `started`."""
    text = _build_text(attempt.source)
    switched = switches.variables(attempt.source, attempt.system)
    named = {*re.findall(r"\b[A-Z][A-Z0-9_]+\b", text), *switched, *SEARCH_VARIABLES}
    names = sorted(name for name in named if not IGNORED.fullmatch(name))
    places = _places(snapshot, attempt, text, names)
    stored = {"names": names, "digest": _digest(names, build, snapshot.variables)}
    files.write(entry / RECORD, json.dumps({**stored, "places": places, "files": _files_digest(places, started)}))


def _stored(entry: Path) -> dict[str, Any]:
    """Return a cached build's record. Earlier releases recorded less or nothing, and their builds still count."""
    return dict(json.loads((entry / RECORD).read_bytes())) if (entry / RECORD).exists() else {}


def settings_are_same(entry: Path, build: Build, environ: Mapping[str, str]) -> bool:
    """Return whether a cached build had these secrets and variables."""
    stored = _stored(entry)
    return not stored or bool(stored["digest"] == _digest(stored["names"], build, environ))


def files_are_same(entry: Path) -> bool:
    """Return whether the files that a cached build read at absolute paths are as they were."""
    stored = _stored(entry)
    return "places" not in stored or bool(stored["files"] == _files_digest(stored["places"]))
