"""Finding a Python that has libmambapy, or making one. It is not on PyPI, so pip cannot supply it."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from cudaenv import events
from cudaenv.conda import fetch, index
from cudaenv.conda.channels import Channels
from cudaenv.conda.parallel import in_parallel
from cudaenv.conda.web import Web
from cudaenv.errors import CudaenvError
from cudaenv.model.state import Package
from cudaenv.model.versions import numbers
from cudaenv.model.wants import FORGE
from cudaenv.system import dirs, files, locks, process

OLDEST, TOO_NEW = (2, 3, 3), (2, 7)


def existing() -> Path | None:
    for name in files.listdir(Path(sys.prefix, "conda-meta")):
        if name.startswith("libmambapy-") and OLDEST <= numbers(name.split("-")[1]) < TOO_NEW:
            return Path(sys.executable)
    private = dirs.cache_dir() / "engine"
    return private / "bin/python" if (private / "ready").exists() else None


def rattler(*arguments: str) -> Any:
    result = process.run([sys.executable, "-m", "cudaenv.conda.rattler_child", *arguments])
    if result.returncode:
        raise _failed(process.last_words(result, 3))
    return json.loads(result.stdout)


def create(web: Web, channels: Channels) -> Path:
    private = dirs.cache_dir() / "engine"
    with locks.held(dirs.cache_dir() / "locks/engine", "the package cache"):
        if python := existing():
            return python
        if not web.reaches(channels.url(FORGE)):
            hint = "run `cudaenv add` or `cudaenv sync` once with a network and the same cache"
            raise CudaenvError("offline", "the cache lacks libmamba, which installs packages", hint)
        events.listener.note("First use: fetching libmamba from conda-forge into the cache")
        with events.listener.step("Choosing libmamba's packages"):
            found = index.fetch_channel(web, channels, FORGE)
            if not found:
                raise _failed("conda-forge has no index at your channel_alias")
            indexes = json.dumps(found)
            packages: list[Package] = [{"md5": "", "sha256": "", **record} for record in rattler("solve", indexes)]  # type: ignore[typeddict-item]
        archives = dirs.cache_dir() / "partial/engine"
        archives.mkdir(parents=True, exist_ok=True)
        with events.listener.transfer("Downloading libmamba", sum(package["size"] for package in packages)) as advance:

            def bring(package: Package) -> None:
                url = f"{channels.url(FORGE)}/{package['subdir']}/{package['filename']}"
                fetch.download(web, package, [url], archives / package["filename"], advance)

            in_parallel(web, bring, packages, 2 * fetch.DOWNLOADS)
        with events.listener.step("Installing libmamba"):
            files.remove(private)
            rattler("install", indexes, str(archives), str(private))
            (private / "ready").touch()
            files.remove(archives)
    return private / "bin/python"


def _failed(cause: str) -> CudaenvError:
    hint = "check that your conda mirror carries conda-forge, or install cudaenv from its environment.yml"
    return CudaenvError("engine", "could not set up libmamba", hint, cause)
