"""Knowing in a few milliseconds that an `add` has nothing to do.

A successful `add` leaves its answer in the cache, with the size and time of everything that it depended on.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cudaenv import __version__
from cudaenv.model.prefix import Prefix
from cudaenv.system import dirs, files

VARIABLES = ("BNB_CUDA_VERSION", "CUDA_VERSION", "CUDA_VISIBLE_DEVICES", "PYTHONPATH")


def _path(prefix: Prefix) -> Path:
    return dirs.cache_dir() / "stamps" / dirs.short_name(prefix.path)


def _question(prefix: Prefix, arguments: object) -> str:
    import zlib

    machine = files.listdir("/proc/driver/nvidia/gpus")
    # The arguments can hold a channel's password, so only their checksum is kept.
    asked = zlib.crc32(ascii([arguments, [os.environ.get(name) for name in VARIABLES]]).encode())
    return ascii([__version__, str(prefix), os.getcwd(), machine, asked])


def _facts(paths: list[str]) -> list[list[int]]:
    def fact(path: str) -> list[int]:
        try:
            found = os.lstat(path)
        except OSError:
            return []
        return [found.st_ino, found.st_size, found.st_mtime_ns]

    return list(map(fact, paths))


def recall(prefix: Prefix, arguments: object) -> Any:
    """The earlier answer, if nothing has changed since."""
    with suppress(OSError, ValueError):
        question, paths, facts, answer = json.loads(_path(prefix).read_bytes())
        if question == _question(prefix, arguments) and facts == _facts(paths):
            return answer
    return None


def keep(prefix: Prefix, arguments: object, answer: object) -> None:
    from cudaenv.probe import python
    from cudaenv.project import locate, remembered

    state, env = prefix.read(), python.inspect(prefix)
    watched = [prefix.root / name for name in ("state.json", "current", "pending", "startup.py")]
    watched += [prefix.path / name for name in ("bin", "conda-meta", "pyvenv.cfg", *state["edited"])]
    watched += [prefix.path / name for name in state["created"] if os.path.isfile(prefix.path / name)]
    watched += [
        remembered.path(prefix),
        *(Path.cwd() / name for name in (locate.MANIFEST, locate.LOCK, "bitsandbytes")),
    ]
    minor = prefix.find()
    watched += [prefix.toolkit(minor) / name for name in ("", "bin", "include", "lib", "targets/x86_64-linux/lib")]
    watched += [Path(folder) for folder, _, _ in os.walk(prefix.view(minor))]
    if env:
        watched += [*env.sites, *env.packages.values(), *(env.packages.get("bitsandbytes") or prefix.root).glob("*.so")]
    paths = list(map(str, watched))
    with suppress(OSError):
        files.write(_path(prefix), json.dumps([_question(prefix, arguments), paths, _facts(paths), answer]))
