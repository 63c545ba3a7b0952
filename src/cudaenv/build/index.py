"""Source distributions from the package index, kept in the cache."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.probe.build_sources import Release
from cudaenv.probe.python import Env
from cudaenv.system import cache_entries, dirs, files, process
from cudaenv.system.secrets import hide

RECORD = "release.json"
SETTINGS_HINT = "check your network, and the index, login, proxy and cert in `pip config list`"


class Archive(NamedTuple):
    version: str
    path: Path
    sha256: str


def fetch(release: Release, env: Env | None, offline: bool, prefer_cached: bool) -> Archive:
    """Return the newest source distribution of `release`.

    Two indexes can have different files of one name. So only a pin that this env fetched itself spares the index, with
    `prefer_cached`, and another env's file stands in for an index that is out of reach only if it has no rival.
    """
    with cache_entries.lock(f"source-{release.name}", f"the source of {release.name}"):
        cached = _cached(release)
        own = [archive for archive in cached if _fetch_mark(archive, env).exists()]
        if own and prefer_cached and _is_pin(release):
            return own[-1]
        usable = own or [one for one in cached if [other.version for other in cached].count(one.version) == 1]
        if offline and usable:
            return usable[-1]
        if offline:
            raise CudaenvError("offline", f"the cache lacks the source of {release}", "run it once with a network")
        try:
            archive = _download(release, env, cached)
        except CudaenvError as error:
            if not usable or error.code != "network":
                raise
            events.listener.warn(f"the package index did not answer: using the cached {usable[-1].path.name}")
            return usable[-1]
        for earlier in own:
            if earlier.version == archive.version:
                _fetch_mark(earlier, env).unlink()
        _fetch_mark(archive, env).touch()
        return archive


def _fetch_mark(archive: Archive, env: Env | None) -> Path:
    """Return the file that exists if this env's pip settings led to the archive."""
    return archive.path.with_name("fetched-for-" + hashlib.sha256(os.fsencode(env.python if env else "")).hexdigest())


def _is_pin(release: Release) -> bool:
    return re.fullmatch(r"===?[^*,]+", release.versions) is not None


def _cached(release: Release) -> list[Archive]:
    """Return the undamaged archives of `release` that the cache has, oldest first."""
    found = []
    for entry in (dirs.cache_dir() / "sources").glob(f"{release.name}-*/*/"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            record = json.loads((entry / RECORD).read_bytes())
            archive = Archive(record["version"], entry / record["filename"], record["sha256"])
            fits = record["name"] == release.name and Version(archive.version) in SpecifierSet(release.versions)
            if fits and files.sha256_of(archive.path) == archive.sha256:
                found.append(archive)
    return sorted(found, key=lambda archive: Version(archive.version))


def _download(release: Release, env: Env | None, cached: list[Archive]) -> Archive:
    with cache_entries.scratch("source") as folder, events.listener.step(f"Fetching the source of {release}"):
        answer = _ask_pip(release, env, folder, cached)
        if answer["yanked"]:
            events.listener.warn(f"the authors of {release.name} have withdrawn (yanked) {answer['version']}")
        path = Path(answer["path"])
        if known := next((archive for archive in cached if archive.path == path), None):
            return known
        sha256 = files.sha256_of(path)
        entry = cache_entries.claim(f"sources/{release.name}-{answer['version']}") / sha256[:16]
        entry.mkdir(exist_ok=True)
        path = path.replace(entry / path.name)
        record = {"name": release.name, "version": answer["version"], "filename": path.name, "sha256": sha256}
        files.write(entry / RECORD, json.dumps(record))
        return Archive(answer["version"], path, sha256)


def _ask_pip(release: Release, env: Env | None, folder: Path, cached: list[Archive]) -> dict[str, Any]:
    """Run the env's pip, or ours in the env's Python, which then reads the env's own pip.conf too."""
    ours = importlib.util.find_spec("pip")
    assert ours and ours.origin
    request = {
        "name": release.name,
        "versions": release.versions,
        "is_pin": _is_pin(release),
        "folder": str(folder),
        "cached": [str(archive.path) for archive in cached],
        "pip": "" if env and "pip" in env.packages else os.path.dirname(ours.origin),
    }
    command = process.script_command(env.python if env else sys.executable, Path(__file__).with_name("pip_child.py"))
    result = process.run([*command, json.dumps(request)])
    answers = re.findall(r'(?m)^\{".*\}$', result.stdout)
    answer: dict[str, Any] = json.loads(answers[-1]) if answers else {"error": process.output_tail(result, 2)}
    if "path" not in answer:
        raise _explained(release, answer, result.stdout)
    return answer


def _explained(release: Release, answer: dict[str, Any], log: str) -> CudaenvError:
    if "bad_hash" in answer:
        message = f"{answer['bad_hash']} does not have the hash that the index gives"
        return CudaenvError("bad-hash", message, "try again; if it stays so, tell those who run the index")
    # pip goes on without an index that it cannot read, and says so only in its log.
    failures = re.findall(r"Could not fetch URL (?!file:)(\S+: (?!404).*) - skipping", log)
    if cause := answer.get("error") or next(iter(failures), ""):
        return CudaenvError("network", f"could not fetch the source of {release}", SETTINGS_HINT, hide(cause))
    if not answer["listed"]:
        hint = "check the name's spelling, and the index in `pip config list`"
        return CudaenvError("bad-source", f"the package index has no {release.name} for this Python", hint)
    sources, git = answer["sources"], "give its git URL, as in URL@v1.2"
    hint = f"run `cudaenv build {release.name}=={sources[-1]}`, or {git}" if sources else git
    cause = f"the newest releases with a source are {', '.join(sources[-5:])}" if sources else ""
    if answer["has_wheels"]:
        message = f"the package index has only wheels of {release}, and no source"
        return CudaenvError("bad-source", message, f"install a wheel with pip, or {hint}", cause)
    return CudaenvError("bad-source", f"the package index has no source of {release} for this Python", hint, cause)
