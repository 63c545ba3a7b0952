"""The files from which activation takes the variables that it sets only if the user has not."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cudaenv.activation import wrappers
from cudaenv.inside.startup import DEFAULTS_FOLDER, give_defaults
from cudaenv.model.versions import Version, dotted
from cudaenv.probe.compiler import DEFAULT, Compiler


def entries(view: Path, host: Compiler | None, gpus: list[Version]) -> dict[str, bytes]:
    """Return the files by their path in the view. `gpus` are the remembered ones."""
    values: dict[str, str] = {}
    if host and host.cxx != DEFAULT:
        folder = "/bin/" if host.cxx == wrappers.CXX and survives_a_shell(view) else ""
        values |= {"CC": folder + host.cc, "CXX": folder + host.cxx}
    if gpus:
        values["TORCH_CUDA_ARCH_LIST"] = ";".join(map(dotted, gpus))
        values["CUDAARCHS"] = ";".join(f"{major}{minor}" for major, minor in gpus)
    return {f"{DEFAULTS_FOLDER}/{name}": f"{value}\n".encode() for name, value in values.items()}


def survives_a_shell(path: Path) -> bool:
    """Return whether build tools can paste the path into a command. If not, they get a name for PATH to find."""
    return re.fullmatch(r"[\w/.+@-]+", str(path)) is not None


def names_compiler(view: Path, host: Compiler) -> bool:
    """Return whether activating the view gives builds this compiler."""
    given: dict[str, str] = {}
    give_defaults(given, str(view))
    return os.path.basename(given.get("CXX", DEFAULT)) == host.cxx
