"""Building a source once for each set of options, toolkit, compiler and architectures."""

from __future__ import annotations

import hashlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

from cudaenv.activation import variables
from cudaenv.build import inputs, results, running, source, systems, tools
from cudaenv.build.source import Source
from cudaenv.build.systems import BuildTarget
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Build, Toolkit
from cudaenv.model.versions import dotted
from cudaenv.probe import machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import cache_entries, files, process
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

    If `strict`, a cached build also needs the same secrets and variables. `sync` has neither, and takes the last build.
    """
    env, environ = snapshot.env, _environment(snapshot, target)
    facts = [
        [origin.digest, wanted["system"], redact_words(wanted["options"]), target.gpus, machine.glibc()],
        folders.identity(dotted(target.cuda), toolkit["packages"]),
        process.run([environ.get("CXX", "g++"), "--version"]).stdout,
        [snapshot.variables.get(name) for name in FLAGS + FLAGS_OF_NVCC],
        env and [env.version[:2], env.torch and env.torch.version],
    ]
    key = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
    with cache_entries.lock(f"build-{key}", "this build"):
        entry = cache_entries.find(f"builds/{key}", lambda folder: bool(_result_folder(folder)))
        again = again or (entry is not None and strict and not inputs.are_same(entry, wanted, snapshot.variables))
        cached = entry is not None and not again
        if entry is None or again:
            if only_cached:
                return None
            if any(MASK in option for option in wanted["options"]):
                message = f"the build of {origin.name} takes a secret in its options, which cudaenv does not store"
                raise CudaenvError("secret-needed", message, "run that `cudaenv build` command again, with the secret")
            entry = cache_entries.claim(f"builds/{key}")
            with cache_entries.scratch("build") as work:
                log = entry / "build.log"
                source.copy_to(origin, work / "source", client.settings.offline)
                system = systems.choose(work / "source", wanted["system"], env)
                environ["PATH"] = f"{tools.folder(client)}:{environ['PATH']}"
                before, options = results.survey(work), list(map(target.fill, wanted["options"]))
                commands = systems.commands(system, work / "source", options, env, client.settings.offline)
                running.run(commands, work / "source", environ, log, f"Building {origin.name}")
                made = results.made(before, work)
                results.check(made, target.gpus, log)
                if earlier := _result_folder(entry):
                    earlier.rename(work / "earlier-result")
                inputs.record(entry, work / "source", wanted, snapshot.variables)
                with files.replacing(entry / system) as staging:
                    staging.mkdir()
                    for filename, path in made.items():
                        shutil.copy(path, staging / filename)
    folder = _result_folder(entry)
    assert folder
    return Made(folder.name, sorted(folder.iterdir()), cached)


def _result_folder(entry: Path) -> Path | None:
    """Return the folder of a cached build's results, which is named after its build system."""
    return next((entry / system for system in systems.MARKS if (entry / system).is_dir()), None)
