"""A view: one toolkit as this env should see it."""

from __future__ import annotations

import os
from functools import cache

from cudaenv.activation import home, links, preload
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import numbers


def entries(prefix: Prefix, minor: str, supply: links.Supply, driver_alias: bool) -> dict[str, str | bytes]:
    toolkit = prefix.toolkit(minor)
    folders = links.folders(supply, toolkit, numbers(minor)[0])
    found: dict[str, str | bytes] = {"version": f"{minor}\n".encode()}
    found.update({f"{folder}/{name}": target for folder, named in folders.items() for name, target in named.items()})
    found.update(home.entries(toolkit, minor))
    found.update(preload.entries(supply, folders, driver_alias))

    # Links within the prefix are relative, so that a moved or copied project keeps to its own files.
    view = os.path.realpath(prefix.view(minor))
    insides = {f"{prefix.path}/": os.path.realpath(prefix.path), f"{prefix.root}/": os.path.realpath(prefix.root)}
    insides[f"{os.path.realpath(prefix.path)}/"] = os.path.realpath(prefix.path)

    @cache
    def way(folder: str, base: str) -> str:
        return os.path.relpath(insides[base], f"{view}/{folder}")

    bases = sorted(insides, key=len, reverse=True)
    for name, target in found.items():
        if isinstance(target, str) and (base := next(filter(target.startswith, bases), None)):
            found[name] = f"{way(os.path.dirname(name), base)}/{target.removeprefix(base)}"
    return found
