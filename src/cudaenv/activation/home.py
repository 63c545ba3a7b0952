"""A conventional CUDA_HOME (bin, include, lib64, nvvm) over either layout of conda's packages."""

from __future__ import annotations

import re
from pathlib import Path
from shlex import quote

from cudaenv.activation.links import library_folders
from cudaenv.activation.variables import SWITCH, VIEW
from cudaenv.model import libraries, recipes
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import numbers
from cudaenv.probe import compiler
from cudaenv.system import files

# nvcc reads nvcc.profile beside the name it was called by, so a link to it would not work.
WRAPPER = """\
#!/bin/sh
# Runs this toolkit's nvcc. Written by cudaenv.
view=$(readlink -f -- "$0")
view=${{view%/bin/nvcc}}
root=${{view%/views/*}}
# Called through a venv's link, which leads to the selected toolkit. A caller that has another toolkit keeps it.
if [ -L "$0" ] && [ "${{0%/*}}/../opt/cudaenv" -ef "$root" ]; then
    given=${{{VIEW}:-${{CUDA_HOME-}}}} is_wanted=${{{SWITCH}-1}} rest=$PATH: is_behind= is_past=
    if [ "${{given%/views/*}}" -ef "$root" ]; then
        if [ -e "$given/bin/nvcc" ]; then exec "$given/bin/nvcc" "$@"; fi
        is_wanted=0
    fi
    # So does one that has entered a conda env since. It gets the nvcc that comes after the link on PATH.
    while [ -n "$rest" ]; do
        folder=${{rest%%:*}} rest=${{rest#*:}}
        if [ "$folder/nvcc" -ef "$0" ]; then
            if [ -n "$is_behind" ]; then is_wanted=0; fi
            if [ "$is_wanted" != 0 ]; then break; fi
            is_past=yes
        elif [ -n "$is_past" ] && [ -x "$folder/nvcc" ]; then exec "$folder/nvcc" "$@"
        elif [ "$folder" = "${{CONDA_PREFIX-}}/bin" ] && [ -n "${{CONDA_PREFIX-}}" ]; then is_behind=yes
        fi
    done
    if [ "$is_wanted" = 0 ]; then echo "nvcc: not found, except in a toolkit that is not active" >&2; exit 127; fi
fi
# nvcc pastes its own path into shell commands. A descriptor names the folder without the signs that break those.
case $root in *[\\$\\"\\`\\\\]*) exec 9<"$root"; root=/proc/self/fd/9 ;; esac
compiler={compiler}
program=yes
for argument do
    case $argument in
        -ccbin* | --compiler-bindir*) compiler= ;;
        -shared | --shared) program= ;;
    esac
done
case " ${{NVCC_PREPEND_FLAGS-}} ${{NVCC_APPEND_FLAGS-}}" in *" -ccbin"* | *" --compiler-bindir"*) compiler= ;; esac
if [ -n "$compiler" ] && [ -z "${{NVCC_CCBIN-}}" ]; then set -- -ccbin "$compiler" "$@"; fi
# A program keeps this toolkit's libraries whatever LD_LIBRARY_PATH says. A library uses those of its process.
if [ -n "$program" ]; then
    export LD_RUN_PATH="${{LD_RUN_PATH:+$LD_RUN_PATH:}}$view/lib64"
    set -- -Xlinker --disable-new-dtags "$@"
fi
export CPATH="${{CPATH:+$CPATH:}}$view/include"
export LIBRARY_PATH="$view/lib64:$view/lib64/stubs${{LIBRARY_PATH:+:$LIBRARY_PATH}}"
exec "$root/toolkits/{minor}/bin/nvcc" "$@"
"""


def entries(toolkit: Path, minor: str) -> dict[str, str | bytes]:
    """Links, by their path in the view, to the toolkit's CUDA files and to nothing that its dependencies brought."""
    found: dict[str, str | bytes] = {}

    def take(source: Path, folder: str, pattern: str = "") -> None:
        for name in files.listdir(source):
            if re.match(pattern, name):
                found.setdefault(f"{folder}/{name}", str(source / name))

    stems = {library.plain.removesuffix(".so") for library in libraries.known().values()}
    own, shared = library_folders(toolkit)
    take(own, "lib64")
    take(shared, "lib64", "|".join([*sorted(stems), r"lib(cuda|culibos|nv|lapack_static|metis_static)", "stubs$"]))
    targets = toolkit / PLATFORM.target_folder
    take(targets / "include", "include")
    take(toolkit / "include", "include", "cudnn|nccl" if targets.is_dir() else "")
    take(toolkit / "bin", "bin", recipes.load("toolkits")["packages"]["programs"])
    found.pop("bin/nvcc.profile", None)
    if "bin/nvcc" in found:
        found["bin/nvcc"] = WRAPPER.format(
            compiler=_compiler(toolkit, minor), minor=minor, VIEW=VIEW, SWITCH=SWITCH
        ).encode()
    if (toolkit / "nvvm").is_dir():
        found["nvvm"] = str(toolkit / "nvvm")
    if any(name.startswith("lib64/") for name in found):
        found["lib"] = "lib64"
    return found


def _compiler(toolkit: Path, minor: str) -> str:
    """Return the word for `-ccbin`; empty where nvcc's own default is right."""
    if (toolkit / PLATFORM.compiler_program).exists():
        return f"$root/toolkits/{minor}/{PLATFORM.compiler_program}"
    name = compiler.accepted(numbers(minor))
    return quote(name) if name and name != "g++" else ""
