"""The env's shared libraries that use torch or CUDA, by the distribution that owns them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cudaenv.inside.libraries import Binary
from cudaenv.model import libraries, recipes
from cudaenv.probe import elf, installed, python
from cudaenv.probe.python import Distribution, Env
from cudaenv.system import files

SHARED_OBJECT = re.compile(r".*\.so(\.[\d.]+)?")
TORCH_LIBRARY = re.compile(r"lib(c10|torch)\w*\.so")
# These have checks of their own.
OTHERWISE_CHECKED = {"torch", "nvidia", "bitsandbytes", "triton", "tensorflow"}
NEVER_LOADED = {"__pycache__", "include", "stubs", "test", "tests"}


class Package(NamedTuple):
    name: str  # the distribution's; without one, that of the folder or file, which must never reach an installer
    distribution: Distribution | None
    binaries: dict[Path, Binary]  # those that use torch or CUDA
    filenames: set[str]  # of all its libraries

    @property
    def uses_torch(self) -> bool:
        return any(map(links_torch, self.binaries.values()))

    def opened_later(self, path: Path) -> list[str]:
        """Return the CUDA libraries that a binary opens once it uses a GPU, and that the package does not carry."""
        binary, known = self.binaries[path], libraries.known()
        if (own_name := libraries.soname_behind(binary.soname)) in known:
            names = recipes.load("libraries")["needs"]["parts"].get(own_name, [])
        elif (rule := _composing_rule(path)) and (tag := re.search(r"-cu(?:da)?(\d\d)", self.name)):
            # NCCL is opened only for several GPUs.
            composed = (libraries.main_soname(name, int(tag[1])) for name in rule["packages"] if name != "nccl")
            names = [name for name in (*composed, *rule["names"]) if name in known]
        else:
            named = binary.named_libraries() if binary.has_device_code and not self.uses_torch else []
            names = [name for name in named if name in known and not libraries.is_often_optional(name)]
        carried = set(map(libraries.soname_behind, self.filenames)) if names else set()
        return [name for name in names if name not in carried]


def links_torch(binary: Binary) -> bool:
    return any(map(TORCH_LIBRARY.fullmatch, binary.needed))


def _composing_rule(path: Path) -> dict[str, Any] | None:
    """Return the recipe for a binary that puts together the names of libraries that it requires."""
    rules = recipes.load("libraries")["composes"]
    return next((rule for rule in rules if rule.get("required") and str(path).endswith(rule["file"])), None)


def in_env(env: Env) -> list[Package]:
    found = []
    for name, distribution, paths in (owner for site in env.sites for owner in _owners(site)):
        if binaries := dict(_using_cuda(paths)):
            found.append(Package(name, distribution, binaries, {path.name for path in paths}))
    return found


def _owners(site: Path) -> Iterator[tuple[str, Distribution | None, list[Path]]]:
    """Yield each distribution's libraries from its RECORD, and then those in folders that no RECORD names."""
    claimed = set(OTHERWISE_CHECKED)
    for name, distribution in python.distributions(site).items():
        recorded = installed.recorded_paths(distribution.info)
        claimed |= {entry.partition("/")[0] for entry in recorded}
        yield name, distribution, [site / entry for entry in recorded if _is_loadable(entry)]
    for top in sorted(set(files.listdir(site)) - claimed):
        if not top.endswith("-info"):
            walked = ((os.path.relpath(folder, site), names) for folder, _, names in os.walk(site / top))
            entries = [top, *(f"{folder}/{name}" for folder, names in walked for name in names)]
            yield top.partition(".")[0], None, [site / entry for entry in entries if _is_loadable(entry)]


def _is_loadable(entry: str) -> bool:
    if ".so" not in entry or not SHARED_OBJECT.fullmatch(entry):
        return False
    parts = entry.split("/")
    return parts[0] not in OTHERWISE_CHECKED and NEVER_LOADED.isdisjoint(parts)


def _using_cuda(paths: list[Path]) -> Iterator[tuple[Path, Binary]]:
    known = libraries.known()
    for path in filter(os.path.isfile, paths):
        with suppress(*elf.UNREADABLE):
            binary = Binary(str(path))
            is_cudas = libraries.soname_behind(binary.soname) in known or not known.keys().isdisjoint(binary.needed)
            if is_cudas or binary.has_device_code or links_torch(binary) or _composing_rule(path):
                yield path, binary
