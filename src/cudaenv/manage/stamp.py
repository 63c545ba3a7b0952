"""Knowing in a few milliseconds that an `add` has nothing to do.

A successful `add` leaves its answer in the cache, with the size and times of everything that it depended on.
"""

from __future__ import annotations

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

VARIABLES = ("BNB_CUDA_VERSION", "CUDA_VERSION", "CUDA_VISIBLE_DEVICES", "PYTHONPATH", "LD_LIBRARY_PATH", "PATH")


def _path(prefix: Prefix) -> Path:
    return dirs.cache_dir() / "stamps" / dirs.short_name(prefix.path)


def _question(prefix: Prefix, arguments: object) -> str:
    machine = files.listdir("/proc/driver/nvidia/gpus")
    with suppress(OSError):
        machine.append(Path("/proc/driver/nvidia/version").read_text(errors="replace"))
    # The arguments can hold a channel's password, so only their checksum is kept.
    asked = zlib.crc32(ascii([arguments, [os.environ.get(name) for name in VARIABLES]]).encode())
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


def recall(prefix: Prefix, arguments: object) -> Any:
    """Return the earlier answer, if nothing has changed since."""
    with suppress(OSError, ValueError):
        question, paths, facts, answer = json.loads(_path(prefix).read_bytes())
        if question == _question(prefix, arguments) and facts == _facts(paths):
            return answer
    return None


def inputs(snapshot: Snapshot) -> dict[str, list[int]]:
    """Return the facts about what an `add` reads outside the prefix. Taken before it plans, they show a later edit."""
    from cudaenv.project import locate, tracking, trainers

    folder = snapshot.folder
    watched = [*trainers.files_read(folder), folder / locate.MANIFEST, folder / locate.LOCK, folder / "bitsandbytes"]
    watched += [tracking.record_path(folder), Path("/etc/ld.so.cache")]
    watched += [Path(entry, "g++") for entry in os.get_exec_path(snapshot.variables)]
    paths = list(map(str, watched))
    return dict(zip(paths, _facts(paths), strict=True))


def keep(snapshot: Snapshot, arguments: object, answer: object, read: dict[str, list[int]]) -> None:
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
    content = [_question(prefix, arguments), [*read, *paths], [*read.values(), *_facts(paths)], answer]
    with suppress(OSError):
        files.write(_path(prefix), json.dumps(content))
