"""The order in which packages are linked. libmamba spends 60 microseconds on each file, all on one core."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from cudaenv.conda import cache
from cudaenv.model.desired import Package

MANY = 500  # files, which repay a process of their own
NOARCH_PYTHON = ("site-packages/", "python-scripts/")  # placed by the Python in the same transaction


def groups(packages: list[Package]) -> list[list[Path]]:
    """Return the packages' cache entries, in groups that give the same tree when linked side by side."""
    # libmamba hashes whatever a symbolic link leads to in another package, which costs seconds for the links in the
    # small -dev packages, unless they come first and still dangle.
    entries = map(cache.entry, sorted(packages, key=lambda package: package["size"]))
    listings = {entry: cache.listing(entry) for entry in entries}
    names = {entry: [listed["_path"] for listed in listing] for entry, listing in listings.items()}
    owners = Counter(name for held in names.values() for name in held)
    links = [listed for listing in listings.values() for listed in listing if listed.get("path_type") == "softlink"]
    moved = (*NOARCH_PYTHON, *(f"{listed['_path']}/" for listed in links))
    apart = [
        entry
        for entry, held in names.items()
        if len(held) >= MANY and not any(owners[name] > 1 or f"{name}/".startswith(moved) for name in held)
    ]
    together = [entry for entry in names if entry not in apart]
    return [group for group in (together, *([entry] for entry in apart)) if group]
