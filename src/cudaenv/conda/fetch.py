"""Filling the cache. Downloading, hashing and unpacking overlap, and no archive is kept."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from cudaenv import events
from cudaenv.conda import cache, index
from cudaenv.conda.arriving import Arriving
from cudaenv.conda.channels import packages_url
from cudaenv.conda.pacing import Pacer
from cudaenv.conda.parallel import in_parallel
from cudaenv.conda.web import Absent, Web
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import Package
from cudaenv.system import cache_entries, files

Urls = Callable[[Package], Iterable[str]]
Count = Callable[[int], None]
Listing = dict[str, list[int]]
DOWNLOADS, LARGE = 4, 20_000_000


def locations(web: Web, folder_urls: list[str], package: Package) -> Iterator[str]:
    """Yield the URLs to try for a package, given the folders of the indexes that may list it.

    A lock file is installed without an index. One is fetched only if the package is nowhere beside it.
    """
    tried = set()
    for ask in (False, True):
        for folder_url in folder_urls:
            url = packages_url(folder_url, index.base_url(web, folder_url, ask))
            if url not in tried:
                tried.add(url)
                yield f"{url}/{package['filename']}"


def download(web: Web, package: Package, urls: Iterable[str], path: Path, advance: Callable[[int], None]) -> str:
    """Fetch the archive to `path` from the first URL that has it, check it, and return its sha256."""
    algorithm, expected = ("sha256", package["sha256"]) if package["sha256"] else ("md5", package["md5"])
    resumed = path.exists() and path.stat().st_size > 0
    failures = []
    for url in urls:
        try:
            hashes = web.download(url, path, package["size"], sorted({algorithm, "sha256"}), advance)
            break
        except Absent as absent:
            failures.append(absent)
    else:
        path.unlink()
        raise failures[0]
    size = path.stat().st_size
    if hashes[algorithm] == expected.lower() and package["size"] in (0, size):
        return hashes["sha256"]
    path.unlink()
    if resumed:  # the fault may lie in what an earlier run left
        advance(-size)
        return download(web, package, itertools.chain([url], urls), path, advance)
    raise CudaenvError(
        "bad-hash",
        f"{package['filename']} does not match its {algorithm}, so nothing was installed",
        "try again; if it lasts, the mirror or a proxy is serving a damaged file",
        f"expected {expected} ({package['size']} bytes), got {hashes[algorithm]} ({size} bytes)",
    )


def fill(web: Web, packages: list[Package], urls: Urls) -> None:
    """Put `packages` into the cache. Of several processes that want one, the first fetches it."""
    total = sum(package["size"] for package in packages)
    with (
        events.listener.transfer("Downloading", total) as downloaded,
        events.listener.transfer("Unpacking", total) as unpacked,
    ):
        # Largest first, so that the run does not end with one core on a large archive.
        ordered = sorted(packages, key=lambda package: -package["size"])
        threads = DOWNLOADS + sum(package["size"] > LARGE for package in packages)
        in_parallel(web, _Filling(web, urls, downloaded, unpacked).bring, ordered, threads)


class _Filling:
    def __init__(self, web: Web, urls: Urls, downloaded: Count, unpacked: Count) -> None:
        self.web, self.urls, self.downloaded, self.unpacked = web, urls, downloaded, unpacked
        self.pacer = Pacer(web.check_cancelled)
        # One bzip2 archive already uses every core; a second covers its serial parts. A zstd archive uses one core.
        self.slots = {True: threading.Semaphore(2), False: threading.Semaphore(len(os.sched_getaffinity(0)) + 1)}

    def bring(self, package: Package) -> None:
        key = cache.key(package)
        with cache_entries.lock(key):
            if cache.held_sha256(package):
                self.downloaded(package["size"])
            else:
                work = cache_entries.claim(f"partial/{key}")  # it outlasts a failure, so that the download can resume
                archive, folder = work / "archive", work / "unpacked"
                try:
                    sha256, listing = self._download(package, archive, folder)
                    if listing is None:
                        listing = self._unpack(package, archive, folder)
                    cache.publish(package, folder, sha256, listing)
                finally:
                    files.remove(folder)
                cache_entries.discard(work)
        self.unpacked(package["size"])

    def _download(self, package: Package, archive: Path, folder: Path) -> tuple[str, Listing | None]:
        """Download a package, and unpack a large bzip2 one as it arrives.

        That result counts only once the hash is right.
        """
        large = package["size"] > LARGE
        with ExitStack() as unpacker:
            early: list[Listing] = []
            with self.pacer.turn(-package["size"]) if large else nullcontext(int) as pace:
                listeners: list[Callable[[int], object]] = [self.downloaded, pace]
                arriving = Arriving(archive, package["size"], self.web.stop)

                def read_along() -> None:
                    with suppress(Exception):  # the unpacking after the download will meet it again, and report it
                        early.append(self._unpack(package, arriving, folder))

                def advance(count: int) -> None:
                    for listener in listeners:
                        listener(count)

                if large and package["filename"].endswith(".bz2"):
                    listeners.insert(0, arriving.advance)
                    thread = threading.Thread(target=read_along, daemon=True)
                    thread.start()
                    unpacker.callback(thread.join)
                    unpacker.push(lambda failed, *_: arriving.abandon() if failed else None)
                sha256 = download(self.web, package, self.urls(package), archive, advance)
        return sha256, early[0] if early and not arriving.abandoned else None

    def _unpack(self, package: Package, archive: Path | Arriving, folder: Path) -> Listing:
        from cudaenv.conda.unpack import unpack

        with self.slots[package["filename"].endswith(".bz2")]:
            files.remove(folder)
            if isinstance(archive, Arriving) and archive.arrived == archive.size:
                archive = archive.path  # the decoder is a quarter faster when it reads the file itself
            return unpack(archive, package["filename"], folder, self.web.check_cancelled)
