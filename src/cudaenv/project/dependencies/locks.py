"""uv.lock and poetry.lock. Each holds the packages of every platform."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cudaenv.model import recipes
from cudaenv.probe.project_files import table
from cudaenv.project.dependencies.listing import Listing, plain


def read_uv(listing: Listing, path: Path) -> None:
    packages = _packages(listing, path)
    requests = defaultdict(list)
    for request in (request for package in packages for request in _requests(package)):
        requests[request["name"]].append(request)
    for package in packages:
        version, source = package.get("version"), table(package, "source")
        own = [
            request
            for request in requests[package["name"]]
            if request.get("version", version) == version and request.get("source", source) == source
        ]
        is_required = not own or any(listing.applies(request.get("marker")) for request in own)
        if is_required and any(map(listing.applies, package.get("resolution-markers") or [""])):
            origin = source.get("registry") or source.get("url") or ""
            listing.add(plain(package["name"], f"=={version}", str(origin)))


def read_poetry(listing: Listing, path: Path) -> None:
    for package in _packages(listing, path):
        markers = package.get("markers", "")  # one, or one for each group
        if any(map(listing.applies, markers.values() if isinstance(markers, dict) else [markers])):
            origin = table(package, "source").get("url", "")
            listing.add(plain(package["name"], f"=={package['version']}", str(origin)))


def _packages(listing: Listing, path: Path) -> list[dict[str, Any]]:
    packages = list(recipes.parse_toml(listing.read(path)).get("package", []))
    listing.declares_any = path.exists()  # syncing to a lock removes whatever it does not list
    return packages


def _requests(package: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what one of uv's packages requires, in any of its extras and groups."""
    yield from package.get("dependencies", [])
    for key in ("optional-dependencies", "dev-dependencies"):
        for requests in table(package, key).values():
            yield from requests
