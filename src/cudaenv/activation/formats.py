"""Activation for programs that are not shells."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.activation.variables import SEARCHES, SETTINGS
from cudaenv.inside import startup


def values(prefix: Path, view: Path) -> dict[str, str]:
    """Return the variables that activation sets, as they would be in this process."""
    env = variables.apply(os.environ, prefix, view)
    names = [*SETTINGS, *(search.name for search in SEARCHES)]
    changed = [name for name in names if variables.old(name) in env]
    defaults = [name for name in variables.DEFAULTS if variables.given(name) in env]
    return {name: env[name] for name in changed + defaults}


def as_json(prefix: Path, view: Path) -> str:
    return json.dumps(values(prefix, view), indent=2) + "\n"


def dotenv(prefix: Path, view: Path) -> str:
    """Return a dotenv file.

    `docker --env-file` takes quotes literally, so a value is quoted only if others need that.
    """

    def quoted(value: str) -> str:
        if not re.search(r"""["'`$\\#\n]""", value):
            return value
        return f"'{value}'" if "'" not in value else '"' + re.sub(r'(["`$\\])', r"\\\1", value) + '"'

    return "".join(f"{name}={quoted(value)}\n" for name, value in values(prefix, view).items())


def modulefile(prefix: Path, view: Path) -> str:
    """Lua, since through Tcl Lmod neither restores a variable's old value nor keeps a non-ASCII path."""

    def text(value: str | Path) -> str:
        return '"' + re.sub(r'["\\\n]', r"\\\g<0>", str(value)) + '"'

    lines = ["-- An Lmod modulefile, written by cudaenv. Its name must end in .lua.", f'whatis("CUDA {view.name}")']
    if (view / variables.NVCC).exists():
        lines += [f'pushenv("{name}", {text(f"{view}{suffix}")})' for name, suffix in SETTINGS.items()]
    defaults: dict[str, str] = {}
    startup.give_defaults(defaults, str(view))
    for name in filter(defaults.__contains__, startup.COMPILERS):  # unloading runs the same lines in reverse
        value = text(defaults[name])
        lines.append(f'if (os.getenv("{name}") or {value}) == {value} then setenv("{name}", {value}) end')
    for search in SEARCHES:
        entries = [*variables.entries(view, search), *filter(os.path.isdir, [str(prefix / search.extra)])]
        lines += [f'prepend_path("{search.name}", {text(entry)})' for entry in reversed(entries)]
    return "\n".join(lines) + "\n"
