"""Activation for programs that are not shells."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.activation.variables import SEARCHES, SETTINGS


def values(prefix: Path, view: Path) -> dict[str, str]:
    """The variables that activation sets, as they would be in this process."""
    env = variables.apply(os.environ, prefix, view)
    return {item.name: env[item.name] for item in (*SETTINGS, *SEARCHES) if variables.old(item.name) in env}


def as_json(prefix: Path, view: Path) -> str:
    return json.dumps(values(prefix, view), indent=2) + "\n"


def dotenv(prefix: Path, view: Path) -> str:
    """`docker --env-file` takes quotes literally, so a value is quoted only if other readers would misread it."""

    def quoted(value: str) -> str:
        if not re.search(r"""["'`$\\#\n]""", value):
            return value
        return f"'{value}'" if "'" not in value else '"' + re.sub(r'(["`$\\])', r"\\\1", value) + '"'

    return "".join(f"{name}={quoted(value)}\n" for name, value in values(prefix, view).items())


def modulefile(prefix: Path, view: Path) -> str:
    """A Tcl modulefile, which Lmod and Environment Modules 5.1 both read."""

    def word(value: str | Path) -> str:
        text = re.sub(r'(["$\\\[\]])', r"\\\1", str(value))
        # Tcl reads the file in the locale's encoding, and Lmod runs it without one.
        return '"' + re.sub(r"[^\0-~]", lambda match: f"\\U{ord(match[0]):08x}", text) + '"'

    lines = ["#%Module", f"module-whatis {word(f'CUDA {view.name} from cudaenv')}"]
    lines += [f"pushenv {name} {word(f'{view}{suffix}')}" for name, suffix, when in SETTINGS if (view / when).exists()]
    for name, folders, extra in SEARCHES:
        entries = [*(view / folder for folder in folders), *filter(os.path.isdir, [prefix / extra])]
        lines += [f"prepend-path {name} {word(entry)}" for entry in reversed(entries)]
    return "\n".join(lines) + "\n"
