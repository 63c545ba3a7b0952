"""Which of an env's distributions fail to import."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from cudaenv.probe import consumers, installed
from cudaenv.probe.python import Env
from cudaenv.system import process

TIMEOUT = 180


def _module(env: Env, name: str) -> str:
    """Return the package that a distribution is known by: that of its own name, else its only one."""
    paths = installed.recorded_paths(env.distributions[name].info)
    packages = {path.removesuffix("/__init__.py").replace("/", ".") for path in paths if path.endswith("/__init__.py")}
    own = [package for package in packages if re.sub("[_.]", "-", package.lower()) == name]
    tops = [package for package in packages if package.isidentifier() and package not in ("test", "tests")]
    return own[0] if own else tops[0] if len(tops) == 1 else ""


def failures(env: Env, names: Iterable[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the error of each distribution that does not import. One that crashes ends the search."""
    modules = {module: name for name in sorted(names) if (module := _module(env, name))}
    if not modules:
        return {}
    result = process.run_inside(env.python, "imports", *modules, env=environ, timeout=TIMEOUT)
    problems = consumers.facts_in(result.stdout)
    if result.returncode < 0 and (crashed := next((module for module in modules if module not in problems), "")):
        problems[crashed] = "it crashes"
    return {modules[module]: problem for module, problem in problems.items() if problem}
