"""The lock files of uv, poetry, PDM and pipenv, and pylock.toml. Each holds the packages of every platform."""

from __future__ import annotations

import json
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


def read_standard(listing: Listing, path: Path) -> None:
    """Read pylock.toml, or pdm.lock, which differs only in the name of its list."""
    for package in _packages(listing, path, "package" if path.name == "pdm.lock" else "packages"):
        if listing.applies(package.get("marker")):
            listing.add(plain(package["name"], f"=={package.get('version')}", str(package.get("index", ""))))


def read_pipenv(listing: Listing, path: Path) -> None:
    content = json.loads(listing.read(path) or "{}")
    indexes = {source["name"]: source["url"] for source in table(content, "_meta").get("sources", [])}
    for group in content.keys() - {"_meta"}:
        for name, entry in content[group].items():
            if listing.applies(entry.get("markers")):
                listing.add(plain(name, entry.get("version", ""), indexes.get(entry.get("index"), "")))


def _packages(listing: Listing, path: Path, key: str = "package") -> list[dict[str, Any]]:
    packages = list(recipes.parse_toml(listing.read(path)).get(key, []))
    listing.declares_any = path.exists()  # syncing to a lock removes whatever it does not list
    return packages


def _requests(package: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what one of uv's packages requires, in any of its extras and groups."""
    yield from package.get("dependencies", [])
    for key in ("optional-dependencies", "dev-dependencies"):
        for requests in table(package, key).values():
            yield from requests
