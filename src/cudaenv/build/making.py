"""Building a source once for each set of options, toolkit, compiler and architectures."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.build import inputs, source, systems, tools
from cudaenv.build.attempt import Attempt
from cudaenv.build.source import Source
from cudaenv.build.systems import BuildTarget
from cudaenv.conda.client import Client
from cudaenv.errors import BuildError, CudaenvError
from cudaenv.model import ownership
from cudaenv.model.desired import Build, Toolkit
from cudaenv.model.versions import dotted
from cudaenv.probe import machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import cache_entries, dirs, files, process
from cudaenv.system.secrets import MASK, redact_words
from cudaenv.toolkit import folders

FLAGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "CMAKE_ARGS")
FLAGS_OF_NVCC = ("NVCCFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class Made(NamedTuple):
    system: str
    results: list[Path]
    cached: bool


def _environment(snapshot: Snapshot, target: BuildTarget) -> dict[str, str]:
    return {**variables.apply(snapshot.variables, snapshot.prefix.path, target.view), **systems.variables(target)}


def make(
    snapshot: Snapshot,
    client: Client,
    toolkit: Toolkit,
    wanted: Build,
    origin: Source,
    target: BuildTarget,
    again: bool,
    strict: bool,
    only_cached: bool = False,
) -> Made | None:
    """Return a build's results, building them unless the cache has them. With `only_cached`, return None instead.

    A cached build needs the same secrets and variables. Without `strict`, the one that the prefix holds will do.
    """
    env, environ = snapshot.env, _environment(snapshot, target)
    facts = [
        [origin.digest, wanted["system"], redact_words(wanted["options"]), target.gpus, machine.glibc()],
        folders.identity(dotted(target.cuda), toolkit["packages"]),
        process.run([*(environ.get("CXX", "").split() or ["g++"]), "--version"], environ).stdout,
        [snapshot.variables.get(name) for name in FLAGS + FLAGS_OF_NVCC],
        env and [env.version[:2], env.torch and env.torch.version],
    ]
    key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
    with cache_entries.lock(f"build-{key}", "this build"):
        entry = _cached_variant(snapshot, key, wanted, strict)
        again = again or (entry is not None and not inputs.files_are_same(entry))
        cached = entry is not None and not again
        if entry is None or again:
            if only_cached:
                return None
            if _lacks_secrets(wanted):
                message = f"the build of {origin.name} takes a secret in its options, which cudaenv does not store"
                raise CudaenvError("secret-needed", message, "run that `cudaenv build` command again, with the secret")
            if not (entry and cache_entries.is_marked(entry)):
                entry = _new_variant(key)
            _build(snapshot, client, wanted, origin, target, environ, entry)
    folder = _result_folder(entry)
    assert folder
    return Made(folder.name, sorted(folder.iterdir()), cached)


def _lacks_secrets(wanted: Build) -> bool:
    return any(MASK in option for option in wanted["options"])


def _variants(key: str) -> list[Path]:
    """Return the cache's entries for `key`, which differ in secrets or variables. The newest comes first."""
    return sorted((dirs.cache_dir() / "builds").glob(f"{key}*"), key=os.path.getmtime, reverse=True)


def _new_variant(key: str) -> Path:
    """Return an entry without results: that of a build that failed, or a new one."""
    failed = (entry for entry in _variants(key) if cache_entries.is_marked(entry) and not _result_folder(entry))
    return next(failed, None) or cache_entries.claim(f"builds/{key}-{os.urandom(4).hex()}")


def _cached_variant(snapshot: Snapshot, key: str, wanted: Build, strict: bool) -> Path | None:
    results = {entry: folder for entry in _variants(key) if (folder := _result_folder(entry))}
    fitting = [entry for entry in results if inputs.settings_are_same(entry, wanted, snapshot.variables)]
    if not strict and len(fitting) < len(results):
        held = ownership.built_checksums(snapshot.state)
        own = [entry for entry, folder in results.items() if held >= set(map(files.checksum_of, folder.iterdir()))]
        fitting = own or fitting or (list(results) if _lacks_secrets(wanted) else [])
    return next(iter(fitting), None)


def _build(
    snapshot: Snapshot,
    client: Client,
    wanted: Build,
    origin: Source,
    target: BuildTarget,
    environ: dict[str, str],
    entry: Path,
) -> None:
    """Put results into `entry`. If a system makes no device code, the next one gets a fresh copy of the source."""
    options, offline, env = list(map(target.fill, wanted["options"])), client.settings.offline, snapshot.env
    errors: list[BuildError] = []
    while True:
        started = time.time_ns()
        with cache_entries.scratch("build") as work, source.copied(origin, work / "source", offline) as copy:
            system, *later = systems.candidates(copy, wanted["system"], wanted["options"], env)[len(errors) :]
            if errors:
                events.listener.note(f"Trying {system}, since {errors[-1].message}")
            elif later:
                events.listener.note(f"Using {system}; the source also offers {', '.join(later)}, for --system")
            with_tools = {**environ, "PATH": f"{tools.folder(client)}:{environ['PATH']}"}
            log = entry / f"{system}.log"
            attempt = Attempt(origin.name, system, copy, work, log, options, with_tools, target, env, offline)
            try:
                made = attempt.run()
            except BuildError as error:
                errors.append(error)
                if later and errors[0].code != "build-failed":
                    continue
                raise _combined(errors) from None
            if earlier := _result_folder(entry):
                earlier.rename(work / "earlier-result")
            inputs.record(entry, snapshot, attempt, wanted, started)
            with files.replacing(entry / system) as staging:
                staging.mkdir()
                for filename, path in made.items():
                    shutil.copy(path, staging / filename)
            return


def _combined(errors: list[BuildError]) -> BuildError:
    """Return the error of the likeliest system, and add to its cause how the others ended."""
    first, *others = errors
    lines = [first.cause, *(f"also, {error.message} ({error.log})\n{error.cause}".strip() for error in others)]
    first.cause = "\n".join(filter(None, lines))
    return first


def _result_folder(entry: Path) -> Path | None:
    """Return the folder of a cached build's results, which is named after its build system."""
    return next((entry / system for system in systems.SYSTEMS if (entry / system).is_dir()), None)
