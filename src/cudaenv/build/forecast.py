"""Telling, before anything is compiled, that a build can make no device code.

The answer is yes only where the whole build is laid out in advance, and all of it is known to be host code. A step of
the project's own, an unknown library, or a binary that came with the source means no.
"""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cudaenv.build import setuptools_plugin, systems, tree
from cudaenv.model import recipes
from cudaenv.probe import project_files
from cudaenv.system import files, process

HOST_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
BINARY = re.compile(r".*\.(o|a|whl|so(\.[\d.]+)?)")
STOCK_MODULES = re.compile(
    r"builtins|abc|typing|contextlib|functools|torch\.utils\.cpp_extension|(setuptools|distutils|wheel)(\..*)?"
)
MAY_BRING_DEVICE_CODE = re.compile(r"nvcc|nvc\+\+|\.cu\b|(^|\s)(-x|@|-Wl,(-l|@))|offload|-stdpar")
CHANGES_THE_COMPILER = re.compile(r"[cC]_?[cC]ompiler|compiler_so|set_executable|spawn|atexit|setattr")
HOST_COMMAND = re.compile(
    r":|cd .*|\S*cmake -E (rm|cmake_symlink_library) .*"
    r"|(\S*[/-])?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|ar|ranlib)(-[\d.]+)? [^;|`]*"
)


class Extensions(NamedTuple):
    """What setuptools is about to build."""

    sources: list[str]
    arguments: list[str]
    libraries: list[str]
    modules: list[str]  # those that define its commands
    compilers: list[str]

    def are_host_files(self) -> bool:
        return bool(self.sources) and all(name.endswith(HOST_SOURCES) for name in self.sources)


def plugin(folder: Path, source: Path) -> dict[str, str]:
    """Install the plugin in `folder`, which must go on PYTHONPATH. Return the variables that it needs."""
    info = folder / "cudaenv_setuptools_plugin-1.dist-info"
    files.write(info / "METADATA", "Metadata-Version: 2.1\nName: cudaenv-setuptools-plugin\nVersion: 1\n")
    entry = "[setuptools.finalize_distribution_options]\ncudaenv = cudaenv_setuptools_plugin:watch\n"
    files.write(info / "entry_points.txt", entry)
    shutil.copyfile(setuptools_plugin.__file__, folder / "cudaenv_setuptools_plugin.py")
    return {setuptools_plugin.SOURCE: str(source)}


def reported(line: str) -> Extensions | None:
    """Return the plugin's report, if this line of a build's output is one."""
    if line.lstrip().startswith(setuptools_plugin.REPORT):
        with suppress(ValueError, TypeError):
            return Extensions(**json.loads(line.partition(setuptools_plugin.REPORT)[2]))
    return None


def setuptools_is_host_only(found: Extensions, source: Path, work: Path) -> bool:
    words = " ".join([*found.arguments, *found.compilers, *(f"-l{name}" for name in found.libraries)]).split()
    return (
        found.are_host_files()
        and all(map(STOCK_MODULES.fullmatch, found.modules))
        and _are_host_arguments(words, outputs=())
        and _ends_with_setup(source)
        and not any(CHANGES_THE_COMPILER.search(project_files.text(path)) for path in source.glob("*.py"))
        and not _may_hold_device_code(work)
    )


def cmake_is_host_only(work: Path, environ: Mapping[str, str]) -> bool:
    """Judge the commands that Ninja is going to run for a configured project."""
    listed = process.run(["ninja", "-t", "commands"], environ, cwd=work / systems.CMAKE_FOLDER)
    commands = [command.strip() for line in listed.stdout.splitlines() for command in line.split("&&")]
    made = set(re.findall(r"(?: -o|ar qc\w*) (\S+)", listed.stdout))
    return (
        listed.returncode == 0
        and bool(commands)
        and all(map(HOST_COMMAND.fullmatch, commands))
        and _are_host_arguments(listed.stdout.split(), made)
        and not _may_hold_device_code(work)
    )


def _are_host_arguments(words: list[str], outputs: Iterable[str]) -> bool:
    harmless = recipes.load("building")["host_code"]["libraries"]
    libraries = {word[2:] for word in words if word.startswith("-l")}
    linked = {word for word in words if re.search(r"\.[ao]\b(?![.\w])", word)} - set(outputs)
    libraries |= {re.sub(r".*/lib(.*)\.a", r"\1", word) for word in linked}
    return libraries <= set(harmless) and not MAY_BRING_DEVICE_CODE.search(" ".join(words))


def _ends_with_setup(source: Path) -> bool:
    """Return whether the build is over when setup() returns: setuptools is the backend, and nothing comes after."""
    backend = re.search(r"""(?m)^\s*build-backend\s*=\s*["']([^"']*)""", systems.text_of(source, "pip"))
    if backend and not backend[1].startswith("setuptools."):
        return False
    try:
        body = ast.parse((source / "setup.py").read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    while body and isinstance(last := body[-1], ast.If) and not last.orelse:
        body = last.body
    ends = bool(body) and re.match(r"(\w+\.)*setup\(", ast.unparse(body[-1])) is not None
    return ends and len(re.findall(r"\bsetup\(", (source / "setup.py").read_text(errors="replace"))) == 1


def _may_hold_device_code(work: Path) -> bool:
    """Return whether the copy has a binary, or a host source with a fat binary in it, as nvcc can generate."""
    for folder, folders, names in os.walk(work):
        folders[:] = [name for name in folders if name not in ("CMakeFiles", ".git")]
        texts = (
            Path(folder, name) for name in names if tree.C_FILE.fullmatch(name) or name.endswith((".s", ".S", ".ii"))
        )
        if any(map(BINARY.fullmatch, names)) or any(".nv_fatbin" in project_files.text(path) for path in texts):
            return True
    return False
