"""From the distributions that move to the plan that swaps them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cudaenv.actions.wheel_sets import Swap, linked_elsewhere
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.probe import installed
from cudaenv.probe.python import Distribution, Env
from cudaenv.system.secrets import without_login
from cudaenv.wheels.moves import Moves
from cudaenv.wheels.uv import File, Uv


class WheelSet(NamedTuple):
    swaps: list[Swap]
    sizes: dict[str, int]  # of the wheels to install; 0 if unknown
    tag: str  # PyTorch's index, if torch's family comes from there
    reasons: dict[str, str]  # why each changes, other than the first

    @property
    def versions(self) -> dict[str, str]:
        return {swap.name: swap.new for swap in self.swaps if swap.new}


def of(env: Env, client: Client, uv: Uv, moves: Moves, removed: Sequence[str], tag: str, first: str) -> WheelSet:
    """Return the set that makes these `moves` and removes `removed`, with `first` at its head."""
    versions = moves.versions
    names = sorted({*versions, *removed}, key=lambda name: (name != first, name.startswith(("nvidia-", "cuda-")), name))
    present = {name: env.distributions[name] for name in names if name in env.distributions}
    for name, found in present.items():
        _check_replaceable(env, name, found)
    swaps = [Swap(name, present[name].version if name in present else "", versions.get(name, "")) for name in names]
    wheels = uv.files(versions, tag) if versions else {}
    sizes = {name: file.size or _asked_size(client, uv, file) for name, file in wheels.items()}
    usual = {name: "a new release requires it" if name in versions else "no longer used" for name in names[1:]}
    return WheelSet(swaps, sizes, tag, usual | moves.reasons)


def _check_replaceable(env: Env, name: str, found: Distribution) -> None:
    if found.info.parent != env.site:
        return  # it is a base's, and the env gets a copy of its own
    if installed.installer_name(found.info) == "conda":
        raise CudaenvError(
            "conda-owned", f"{name} would have to change, and is a conda package", "change it with conda first"
        )
    if installed.is_from_source(found.info):
        message = f"{name} would have to change, and was installed from your source"
        raise CudaenvError("in-the-way", message, f"uninstall {name} yourself, then run the command again")
    folders = {
        folder
        for path in installed.recorded_paths(found.info)
        if (folder := os.path.dirname(path))[:1] not in ("", ".")
    }
    for folder in sorted(folders | {folder.partition("/")[0] for folder in folders}):
        if os.path.islink(f"{env.site}/{folder}"):
            raise linked_elsewhere(env.site / folder)
    if not (found.info / "RECORD").is_file():
        message = f"{found.info} does not list its files, so it could not be put back"
        raise CudaenvError("in-the-way", message, f"uninstall {name} yourself, then run the command again")


def _asked_size(client: Client, uv: Uv, file: File) -> int:
    """Return a wheel's size from its server, since PyTorch's index gives none."""
    from cudaenv.conda.web import Absent, Transient

    if file.url.startswith("file:"):
        return os.path.getsize(unquote(urlsplit(file.url).path))
    base = uv.settings.torch_index
    url = file.url.replace(without_login(base), base, 1) if base else file.url
    with (
        suppress(CudaenvError, Absent, Transient, ValueError),
        client.web.open(url, {"Accept-Encoding": "identity"}) as response,
    ):
        return int(response.headers.get("Content-Length", 0))
    return 0
