"""Which of an env's distributions fail to import."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cudaenv.model import recipes
from cudaenv.probe import consumers, installed
from cudaenv.probe.python import Env


def modules(env: Env, names: Iterable[str]) -> dict[str, str]:
    """Return these distributions by the package that each is known by: that of its own name, else its only one."""
    found = {}
    for name in sorted(env.distributions.keys() & set(names)):
        paths = installed.recorded_paths(env.distributions[name].info)
        packages = {path[: -len("/__init__.py")].replace("/", ".") for path in paths if path.endswith("/__init__.py")}
        own = [package for package in packages if re.sub("[_.]", "-", package.lower()) == name]
        tops = [package for package in packages if package.isidentifier() and package not in ("test", "tests")]
        if own or len(tops) == 1:
            found[recipes.load("torch")["lazy"].get(name, (own or tops)[0])] = name
    return found


def failures(env: Env, names: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the error of each distribution that does not import."""
    wanted = modules(env, names)
    return failures_in(consumers.ask(env, environ, others=list(wanted)).facts, wanted, env, environ) if wanted else {}


def failures_in(
    facts: Mapping[str, Any], wanted: Mapping[str, str], env: Env, environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the errors that a child has reported for `wanted`. Those that come after a crash get another child."""
    found = {name: problem for module, name in wanted.items() if (problem := facts.get(f"import {module}"))}
    if untried := [name for module, name in wanted.items() if f"import {module}" not in facts]:
        found |= {untried[0]: "it crashes or hangs", **failures(env, untried[1:], environ)}
    return found
