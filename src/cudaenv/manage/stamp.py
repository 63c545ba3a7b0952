"""Knowing in a few milliseconds that an `add` has nothing to do.

A successful `add` leaves its answer in the cache, with the size and times of everything that it depended on.
"""

from __future__ import annotations

import fnmatch
import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cudaenv import __version__
from cudaenv.model.platform import PLATFORM
from cudaenv.model.prefix import Prefix
from cudaenv.system import dirs, files

if TYPE_CHECKING:
    from cudaenv.probe.snapshot import Snapshot

VARIABLES = (
    *("BNB_CUDA_VERSION", "CUDA_VERSION", "CUDA_VISIBLE_DEVICES", "PYTHONPATH", "LD_LIBRARY_PATH", "PATH"),
    *("CC", "CXX", "CUDAHOSTCXX", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH"),
)
# The names of further variables, the file names that match each pattern, and the facts about each path.
Inputs = tuple[list[str], list[tuple[str, list[str]]], dict[str, list[int]]]


def _path(prefix: Prefix) -> Path:
    return dirs.cache_dir() / "stamps" / dirs.short_name(prefix.path)


def _question(prefix: Prefix, arguments: object, variables: list[str]) -> str:
    machine = files.listdir("/proc/driver/nvidia/gpus")
    with suppress(OSError):
        machine.append(Path("/proc/driver/nvidia/version").read_text(errors="replace"))
    # The arguments can hold a channel's password, so only their checksum is kept.
    asked = zlib.crc32(ascii([arguments, [os.environ.get(name) for name in (*VARIABLES, *variables)]]).encode())
    return ascii([__version__, str(prefix), os.getcwd(), machine, asked])


def _facts(paths: list[str]) -> list[list[int]]:
    def fact(path: str) -> list[int]:
        found = []
        for follow in (False, True):  # a link can change, and so can what it leads to
            with suppress(OSError):
                status = os.stat(path, follow_symlinks=follow)
                found += [status.st_ino, status.st_size, status.st_mtime_ns]
        return found

    return list(map(fact, paths))


def _matches(pattern: str) -> list[str]:
    folder, name = os.path.split(pattern)
    return fnmatch.filter(files.listdir(folder), name)


def recall(prefix: Prefix, arguments: object) -> Any:
    """Return the earlier answer, if nothing has changed since."""
    with suppress(OSError, ValueError):
        question, variables, patterns, paths, facts, answer = json.loads(_path(prefix).read_bytes())
        is_same = question == _question(prefix, arguments, variables) and facts == _facts(paths)
        if is_same and all(_matches(pattern) == names for pattern, names in patterns):
            return answer
    return None


def inputs(snapshot: Snapshot, names_minor: bool) -> Inputs:
    """Return the facts about what an `add` reads outside the prefix. Taken before it plans, they show a later edit."""
    from cudaenv.probe import project_root
    from cudaenv.project import locate, tracking

    folder = snapshot.folder
    # Of a folder such as .git or venv, only its appearing matters.
    marks = [path for path in project_root.paths_read(snapshot.working_folder) if not os.path.isdir(path)]
    watched = [path for path in marks if not snapshot.prefix.path.is_relative_to(path)]
    watched += [folder / locate.LOCK, folder / "bitsandbytes", snapshot.working_folder / "bitsandbytes"]
    watched += [tracking.record_path(folder), Path("/etc/ld.so.cache")]
    watched.append(Path(__file__))  # another cudaenv of the same version may write other hooks
    watched += [Path(entry, name) for entry in os.get_exec_path(snapshot.variables) for name in ("gcc", "g++", "c++")]
    variables, patterns = [], []
    if not names_minor or (snapshot.env and snapshot.env.cuda):  # else no pin counts, and their readers load slowly
        from cudaenv.project import pins

        watched += pins.files_read(snapshot)
        variables = pins.variables_read(folder)
        patterns = [(pattern, _matches(pattern)) for pattern in pins.patterns_read(folder)]
    paths = list(map(str, watched))
    return variables, patterns, dict(zip(paths, _facts(paths), strict=True))


def keep(snapshot: Snapshot, arguments: object, answer: object, read: Inputs) -> None:
    """Store the answer. The prefix must still be locked, so that no later change counts as this one's result."""
    from cudaenv.project import remembered

    prefix, env = snapshot.prefix, snapshot.env
    state = prefix.read(check=False)
    watched = [*prefix.state_files, prefix.root / "current", prefix.journal, remembered.path(prefix)]
    watched += [prefix.path / name for name in ("bin", "conda-meta", "pyvenv.cfg", *state["scripts"], *state["files"])]
    for minor in state["toolkits"]:
        parts = ("", "bin", "include", "lib", f"{PLATFORM.target_folder}/lib", f"{PLATFORM.target_folder}/include")
        watched += [prefix.toolkit(minor) / name for name in parts]
        watched += [prefix.view(minor), *prefix.view(minor).glob("*/"), *prefix.view(minor).glob("run/*")]
    if env:
        optimizer = env.packages.get("bitsandbytes")
        watched += [*env.sites, *env.packages.values(), *(optimizer.glob("*.so") if optimizer else ())]
    paths = list(map(str, watched))
    variables, patterns, facts = read
    question = _question(prefix, arguments, variables)
    content = [question, variables, patterns, [*facts, *paths], [*facts.values(), *_facts(paths)], answer]
    with suppress(OSError):
        files.write(_path(prefix), json.dumps(content))
