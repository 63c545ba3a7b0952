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
from cudaenv.model.desired import FORGE, Package
from cudaenv.model.versions import numbers
from cudaenv.system import cache_entries, dirs, files, process

OLDEST, TOO_NEW = (2, 3, 3), (2, 7)


def _has_libmambapy(prefix: Path) -> bool:
    names = (name for name in files.listdir(prefix / "conda-meta") if name.startswith("libmambapy-"))
    return any(OLDEST <= numbers(name.split("-")[1]) < TOO_NEW for name in names)


def private_prefix() -> Path | None:
    """Return the env that cudaenv has made for libmambapy in the cache, if any."""
    return cache_entries.find("engine", lambda folder: (folder / "ready").exists() and _has_libmambapy(folder))


def existing() -> Path | None:
    """Return a Python that has libmambapy, if one is at hand."""
    if _has_libmambapy(Path(sys.prefix)):
        return Path(sys.executable)
    private = private_prefix()
    return private / "bin/python" if private else None


def rattler(*arguments: str) -> Any:
    result = process.run([*process.own_script_command("conda/rattler_child.py"), *arguments])
    if result.returncode:
        raise _failed(process.output_tail(result, 3))
    return json.loads(result.stdout)


def create(web: Web, channels: Channels) -> Path:
    with cache_entries.in_use(), cache_entries.lock("engine"):
        if python := existing():
            return python
        if files.forbids_programs(dirs.cache_dir()):
            message = f"{dirs.cache_dir()} is on a file system mounted noexec, so libmamba could not run from it"
            raise CudaenvError("noexec", message, "set CUDAENV_CACHE_DIR to a folder on another file system")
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
        archives = cache_entries.claim("partial/engine")
        with events.listener.transfer("Downloading libmamba", sum(package["size"] for package in packages)) as advance:

            def bring(package: Package) -> None:
                urls = fetch.locations(web, [f"{channels.url(FORGE)}/{package['subdir']}"], package)
                fetch.download(web, package, urls, archives / package["filename"], advance)

            in_parallel(web, bring, packages, 2 * fetch.DOWNLOADS)
        with events.listener.step("Installing libmamba"):
            private = cache_entries.claim_empty("engine")
            rattler("install", indexes, str(archives), str(private))
            (private / "ready").touch()
            cache_entries.discard(archives)
    return private / "bin/python"


def _failed(cause: str) -> CudaenvError:
    hint = "check that your conda mirror carries conda-forge, or install cudaenv from its environment.yml"
    return CudaenvError("engine", "could not set up libmamba", hint, cause)
