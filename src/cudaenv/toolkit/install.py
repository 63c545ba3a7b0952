"""Getting a resolved toolkit's packages into the cache, and from there into a prefix."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from cudaenv import events
from cudaenv.conda import cache, fetch, linking
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Package
from cudaenv.model.prefix import Prefix
from cudaenv.system import cache_entries, dirs, files
from cudaenv.system.files import human_size
from cudaenv.toolkit import labels
from cudaenv.toolkit.folders import IDENTITY, identity
from cudaenv.toolkit.solving import is_cuda

UNPACKED = 2.5  # indexes give no unpacked size; CUDA's packages grow by 1.7 to 2.5
PLACEHOLDER = 255  # the room that a conda package leaves in its binaries for the prefix's path
NOTICE = (
    "The CUDA packages are NVIDIA's proprietary software. By downloading or using them you accept the CUDA Toolkit "
    "EULA (https://docs.nvidia.com/cuda/eula/index.html), which limits passing them on: do not publish the prefix or "
    "the cache. cudaenv is not affiliated with NVIDIA."
)
CUDNN_NOTICE = "cuDNN has its own agreement: https://docs.nvidia.com/deeplearning/cudnn/sla/index.html"


class Cost(NamedTuple):
    download_bytes: int
    cache_bytes: int
    prefix_bytes: int  # zero where hard links serve


def cost(client: Client, prefix: Prefix, packages: list[Package]) -> Cost:
    """Estimate the bytes that installing `packages` downloads, and takes on each disk."""
    missing = [package["size"] for package in packages if not client.has_cached(package)]
    linked = _device(prefix.root) == _device(dirs.cache_dir())
    copied = 0 if linked else sum(package["size"] for package in packages)
    return Cost(sum(missing), int(sum(missing) * UNPACKED) + max(missing, default=0), int(copied * UNPACKED))


def _device(path: Path) -> int:
    return files.nearest_existing(path).stat().st_dev


def check_room(prefix: Prefix, costs: list[Cost]) -> None:
    needs = Cost(*map(sum, zip(Cost(0, 0, 0), *costs, strict=True)))
    for path, size, hint in (
        (dirs.cache_dir(), needs.cache_bytes, "or set CUDAENV_CACHE_DIR to a larger disk"),
        (prefix.path, needs.prefix_bytes, "or set CUDAENV_CACHE_DIR to the prefix's disk, so that files are shared"),
    ):
        free = shutil.disk_usage(files.nearest_existing(path)).free
        if size > free:
            raise CudaenvError(
                "no-space",
                f"not enough disk space for {path}",
                f"free some (`cudaenv cache prune`, `cudaenv undo --forget`), choose a smaller --profile, {hint}",
                f"about {human_size(size)} is needed and {human_size(free)} is free",
            )


def download(client: Client, missing: list[Package]) -> None:
    def folder_urls(package: Package) -> list[str]:
        first, *others = labels.places(package["channel"])
        channels = [first, *filter(client.channels.allows, others)]
        return [f"{client.channels.url(channel)}/{package['subdir']}" for channel in channels]

    if lacking := [package["filename"] for package in missing if not client.web.reaches(folder_urls(package)[0])]:
        hint = "run the same command once with a network and the same cache"
        raise CudaenvError("offline", f"the cache lacks {len(lacking)} of the packages", hint, ", ".join(lacking))
    if any(is_cuda(package["name"]) or "cudnn" in package["name"] for package in missing):
        events.listener.notice(NOTICE)
    if any("cudnn" in package["name"] for package in missing):
        events.listener.notice(CUDNN_NOTICE)
    fetch.fill(client.web, missing, lambda package: fetch.locations(client.web, folder_urls(package), package))


def link(client: Client, packages: list[Package], staging: Path, final: Path, verify: bool = False) -> None:
    """Link `packages` into `staging`, downloading what the cache lacks, and fill in each one's sha256.

    With `verify`, the cached files are hashed first.
    """
    client.start()
    if not verify and all(map(client.has_cached, packages)):
        try:  # holding the cache takes a tenth of such a run, so that is done only if a prune gets in the way
            _link_cached(client, packages, staging, final)
            return
        except (OSError, CudaenvError):
            if all(map(client.has_cached, packages)):
                raise
            for name in set(files.listdir(staging)) - {cache_entries.MARKER}:
                files.remove(staging / name)
    client.hold_cache()
    for package in packages if verify else ():
        with cache_entries.lock(cache.key(package)):
            if cache.is_ours(entry := cache.entry(package)) and not cache.intact(entry, thorough=True):
                cache.discard(entry)
    if missing := [package for package in packages if not client.has_cached(package, recheck=verify)]:
        download(client, missing)
    _link_cached(client, packages, staging, final)


def _link_cached(client: Client, packages: list[Package], staging: Path, final: Path) -> None:
    with events.listener.step(f"Linking {len(packages)} packages"):
        for package in packages:
            cache.make_read_only(cache.entry(package))
        client.link(linking.groups(packages), staging, final)
    for package in packages:  # this also fails if an entry has gone meanwhile
        package["sha256"] = cache.recorded_sha256(package)
        cache.mark_checked(package)


def check_path_length(folder: Path) -> None:
    if len(os.fsencode(folder)) > PLACEHOLDER:
        message = f"the path {folder} is longer than the {PLACEHOLDER} bytes that conda packages allow"
        raise CudaenvError("bad-prefix", message, "choose a shorter --prefix")


def fill_folder(client: Client, minor: str, packages: list[Package], staging: Path, final: Path, damage: str) -> None:
    """Make a toolkit's folder at `staging`, for use once it is renamed to `final`.

    Damage to a shared file has reached the cache too, so after `damage` that is verified.
    """
    staging.mkdir()
    if packages:
        link(client, packages, staging, final, verify=bool(damage))
        if not (staging / "targets").exists() and not os.path.lexists(staging / "lib64"):
            (staging / "lib64").symlink_to("lib")  # where the flat layout's nvcc, and CMake after it, look
    (staging / IDENTITY).write_text(identity(minor, packages))


def fill_in_hashes(client: Client, prefix: Prefix, packages: list[Package]) -> None:
    """Give each package its sha256, downloading those that the cache lacks."""
    client.hold_cache()
    check_room(prefix, [cost(client, prefix, packages)._replace(prefix_bytes=0)])
    if missing := [package for package in packages if not client.has_cached(package)]:
        download(client, missing)
    for package in packages:
        package["sha256"] = cache.recorded_sha256(package)
