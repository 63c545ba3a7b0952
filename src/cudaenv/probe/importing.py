"""Which of an env's distributions fail to import."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cudaenv.model import recipes
from cudaenv.probe import consumers, installed
from cudaenv.probe.python import Distribution, Env, canonical_name

Modules = dict[str, str]  # the distribution of each module
STRAY = re.compile(r"(tests?|testing|examples?|docs?|benchmarks?|scripts?|tools|setup|conftest|_\w*)(\.|$)")
MOST_MODULES = 4


def modules(env: Env, names: Iterable[str]) -> Modules:
    """Return the modules by which these distributions are imported."""
    known = sorted(env.distributions.keys() & set(names))
    return {module: name for name in known for module in _modules_of(name, env.distributions[name])}


def _modules_of(name: str, found: Distribution) -> list[str]:
    """Return the module of its own name, else its outermost ones, which may lie in a namespace."""
    if lazy := recipes.load("torch")["lazy"].get(name):
        return [lazy]
    paths = (path for path in installed.recorded_paths(found.info) if re.fullmatch(r"[\w/]+\.py", path))
    listed = {path[:-3].removesuffix("/__init__").replace("/", ".") for path in paths}
    listed = {module for module in listed if not STRAY.match(module)}
    if not listed and installed.is_from_source(found.info):  # an editable install
        top_level = found.info / "top_level.txt"
        named = top_level.read_text().split() if top_level.is_file() else [name.replace("-", "_")]
        listed = {module for module in named if not STRAY.match(module)}
    depth = min((module.count(".") for module in listed), default=0)
    own = [module for module in listed if canonical_name(module) == name]
    return sorted(own or (module for module in listed if module.count(".") == depth))[:MOST_MODULES]


def imports_torch(env: Env, name: str) -> bool:
    """Return whether a distribution's first file imports torch, which not all declare."""
    found = env.distributions[name]
    stems = (found.info.parent / module.replace(".", "/") for module in _modules_of(name, found))
    sources = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file())
    return any(re.search(rb"(?m)^(import|from) torch", path.read_bytes()) for path in sources)


def failures(env: Env, wanted: Modules, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the error of each module that does not import."""
    return failures_in(consumers.ask(env, environ, others=list(wanted)).facts, wanted, env, environ) if wanted else {}


def failures_in(facts: Mapping[str, Any], wanted: Modules, env: Env, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the errors that a child has reported for `wanted`. Those that come after a crash get another child."""
    found = {module: problem for module in wanted if (problem := facts.get(f"import {module}"))}
    if untried := [module for module in wanted if f"import {module}" not in facts]:
        rest = {module: wanted[module] for module in untried[1:]}
        found |= {untried[0]: "it crashes or hangs", **failures(env, rest, environ)}
    return found
