"""A view: one toolkit as this env should see it. Users copy files such as cuDNN's into it, and those stay."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from cudaenv.activation import defaults, home, links, preload, wrappers
from cudaenv.activation.variables import NVCC
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import compiler, copies
from cudaenv.probe.compiler import Compiler
from cudaenv.system import files

RECORD = ".cudaenv-entries"
FORMAT_1_FILES = r"version|bin/nvcc|preload/\w+\.\d+\.so|run/5-toolkit/libcuda\.so"
Entries = dict[str, str | bytes]  # by path in the view: a link's target, or a file's content


def entries(
    prefix: Prefix,
    minor: str,
    env_libraries: links.EnvLibraries,
    driver_alias: bool,
    host: Compiler | None,
    gpus: list[Version],
    other_majors: list[str],
) -> Entries:
    """Return what the view should hold. `host` is nvcc's compiler, and `gpus` are the remembered ones.

    `other_majors` are the toolkits that hold libraries for packages of another CUDA or cuDNN major.
    """
    toolkit = prefix.toolkit(minor)
    others = copies.merge([links.toolkit_libraries(prefix.toolkit(other), 0) for other in other_majors])
    folders = links.folders(env_libraries, toolkit, numbers(minor)[0], others)
    found: Entries = {"version": f"{minor}\n".encode()}
    found.update({f"{folder}/{name}": target for folder, named in folders.items() for name, target in named.items()})
    found.update(links.further_sites(prefix, env_libraries.env))
    found.update(home.entries(toolkit))
    if NVCC in found:
        found.update(wrappers.entries(minor, host, compiler.oldest_libstdcxx(env_libraries.env)))
    found.update(defaults.entries(prefix.view(minor), host, gpus))
    found.update(preload.entries(env_libraries, folders, numbers(minor)[0], driver_alias))

    # Links within the prefix are relative, so that a moved or copied project keeps to its own files.
    view = os.path.realpath(prefix.view(minor))
    insides = {f"{prefix.path}/": os.path.realpath(prefix.path), f"{prefix.root}/": os.path.realpath(prefix.root)}
    insides[f"{os.path.realpath(prefix.path)}/"] = os.path.realpath(prefix.path)

    @cache
    def way(folder: str, base: str) -> str:
        return os.path.relpath(insides[base], f"{view}/{folder}")

    bases = sorted(insides, key=len, reverse=True)
    for name, target in found.items():
        if isinstance(target, str) and (base := next(filter(target.startswith, bases), None)):
            found[name] = f"{way(os.path.dirname(name), base)}/{target.removeprefix(base)}"
    return found


def _recorded_form(entry: str | bytes) -> str:
    return f"link {entry}" if isinstance(entry, str) else f"file {files.checksum(entry)}"


def record(wanted: Entries) -> bytes:
    """Return the file that proves which of a view's entries cudaenv made."""
    return json.dumps(
        {"format": 1, "entries": {name: _recorded_form(wanted[name]) for name in sorted(wanted)}}
    ).encode()


def _read_record(view: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads((view / RECORD).read_bytes())["entries"])
    if not (view / "version").is_file():
        return {}
    # Version 0.1 kept no record. These are the links and files that it made.
    found = {}
    for name, entry in files.walk(view):
        if entry.is_symlink():
            target = os.readlink(entry.path)
            is_in_env_folder = name.startswith(("run/", "preload/")) and "/" in target
            if (
                is_in_env_folder
                or name == "lib"
                or re.fullmatch(rf"(\.\./)+toolkits/.*{re.escape(entry.name)}", target)
            ):
                found[name] = _recorded_form(target)
        elif re.fullmatch(FORMAT_1_FILES, name) and entry.stat().st_size < 4096:
            found[name] = _recorded_form(Path(entry.path).read_bytes())
    return found


def _present_form(path: str) -> str:
    """Return what is at `path` as a record would list it; empty if nothing is."""
    try:
        return f"link {os.readlink(path)}"
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError:
        return f"file {files.checksum_of(path)}" if os.path.isfile(path) else "other"


def _is_ours(path: str, present: str, form: str) -> bool:
    """Return whether `path` is the entry that `form` lists, or the copy that `cp -rL` makes of such a link."""
    if present == form:
        return True
    is_copied_link = form.startswith("link ") and not present.startswith("link ")
    return is_copied_link and files.is_copy_of(Path(path), Path(path).parent / form.removeprefix("link "))


def changes(view: Path, wanted: Entries) -> dict[str, str | bytes | None]:
    """Return the entries to write in an existing view, and those to remove (None).

    They change one by one, so a program that is using the view never finds a lasting one missing.
    """
    recorded = _read_record(view)
    found: dict[str, str | bytes | None] = {}
    for name in sorted(wanted.keys() | recorded.keys()):
        path, form = f"{view}/{name}", _recorded_form(wanted[name]) if name in wanted else ""
        present = _present_form(path)
        if present != form and (not present or any(_is_ours(path, present, f) for f in (recorded.get(name, ""), form))):
            found[name] = wanted.get(name)
    return {**found, RECORD: record(wanted)} if found else {}


def foreign_files(view: Path) -> list[str]:
    """Return the files in a view that cudaenv did not put there."""
    if not view.is_dir():
        return []
    recorded = _read_record(view)

    def is_ours(name: str) -> bool:
        path = f"{view}/{name}"
        return name == RECORD or (name in recorded and _is_ours(path, _present_form(path), recorded[name]))

    return sorted(name for name, _ in files.walk(view, skip=is_ours))
