"""What a pip build needs and the env lacks. It is kept in the cache, and only the build sees it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from cudaenv import events
from cudaenv.build import systems
from cudaenv.errors import OptimizerError
from cudaenv.model import recipes
from cudaenv.model.versions import dotted
from cudaenv.optimizer import wheels
from cudaenv.probe import project_files, python
from cudaenv.probe.python import Distribution, Env, canonical_name
from cudaenv.system import dirs


def needs_the_env(source: Path, env: Env) -> bool:
    """Return whether the build must run without isolation: an extension of torch has to fit the env's own."""
    declares_torch = any(requirement.name == "torch" for requirement in _parsed(_declared(source), env))
    imports_torch = re.search(r"(import|from) torch", systems.text_of(source, "pip"))
    return bool(imports_torch or (declares_torch and env.torch))


def supply(source: Path, env: Env, offline: bool) -> list[Path]:
    """Return the folders to put on PYTHONPATH. What cannot be fetched is left out, as the build may do without."""
    rules = recipes.load("building")["requirements"]
    modules = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", systems.text_of(source, "pip"))
    imported = [rules["imports"][module] for module in modules if module in rules["imports"]]
    waiting = _merged(_parsed([*_declared(source), *imported], env))
    seen = set(rules["not_fetched"]) - set(imported)
    folders = []
    while waiting:
        requirement = waiting.pop(0)
        if requirement.name in seen or _is_met(requirement, env.distributions):
            continue
        seen.add(requirement.name)
        try:
            folders.append(_fetch(requirement, env, offline))
        except OptimizerError as error:
            events.listener.warn(f"the build asks for {requirement}, which could not be fetched: {error.cause}")
            continue
        info = python.distributions(folders[-1])[requirement.name].info
        waiting += _parsed(PathDistribution(info).requires or [], env, requirement.extras)
    return folders


def lacking(env: Env, name: str) -> list[str]:
    """Return what an installed distribution requires to run, and the env does not have."""
    required = _parsed(PathDistribution(env.distributions[name].info).requires or [], env)
    return [str(requirement) for requirement in required if requirement.name not in env.distributions]


def _declared(source: Path) -> list[str]:
    table = project_files.table(project_files.toml(source / "pyproject.toml", "build-system"), "build-system")
    listed = table.get("requires")
    return list(map(str, listed if isinstance(listed, list) else recipes.load("building")["requirements"]["default"]))


def _parsed(texts: Iterable[str], env: Env, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    """Yield the requirements that apply to the env's Python, with canonical names and without markers."""
    version = {"python_version": dotted(env.version[:2]), "python_full_version": dotted(env.version)}
    for text in texts:
        with suppress(InvalidRequirement):  # pip reports it
            requirement = Requirement(text)
            marker = requirement.marker
            if not marker or any(marker.evaluate({**version, "extra": extra}) for extra in ("", *extras)):
                requirement.name, requirement.marker = canonical_name(requirement.name), None
                yield requirement


def _merged(requirements: Iterable[Requirement]) -> list[Requirement]:
    by_name: dict[str, Requirement] = {}
    for requirement in requirements:
        by_name.setdefault(requirement.name, requirement).specifier &= requirement.specifier
    return list(by_name.values())


def _is_met(requirement: Requirement, held: Mapping[str, Distribution]) -> bool:
    found = held.get(requirement.name)
    if found is None or requirement.name in recipes.load("building")["requirements"]["env_version"]:
        return found is not None
    with suppress(ValueError):  # a version that does not parse
        return requirement.specifier.contains(found.version, prereleases=True)
    return True


def _fetch(requirement: Requirement, env: Env, offline: bool) -> Path:
    """Return a folder of the cache that meets the requirement. One that was fetched for another build will do."""
    stem, tag = f"{requirement.name}-py{dotted(env.version[:2])}", hashlib.sha256(str(requirement).encode()).hexdigest()
    cached = sorted((dirs.cache_dir() / "tools").glob(f"{stem}-*"))
    fitting = (folder.name for folder in cached if _is_met(requirement, python.distributions(folder)))
    entry = next(fitting, f"{stem}-{tag[:12]}")
    return wheels.unpacked(env, f"tools/{entry}", requirement.name, str(requirement), offline)
