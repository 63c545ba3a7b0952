"""A current CMake, Ninja and Make from conda-forge, kept in the cache and seen only by builds."""

from __future__ import annotations

from pathlib import Path

from cudaenv import events
from cudaenv.conda.client import Client, Unsolvable
from cudaenv.errors import CudaenvError
from cudaenv.model.desired import FORGE
from cudaenv.system import cache_entries
from cudaenv.toolkit import install, solving

PROGRAMS = ("cmake", "ninja", "make")


def folder(client: Client) -> Path:
    """Return a folder for PATH that holds those three programs and nothing else."""
    with cache_entries.lock("tools"):
        home = cache_entries.find("tools/build", lambda found: (found / "programs" / PROGRAMS[-1]).exists())
        if home is None:
            try:
                with events.listener.step("Resolving CMake and Ninja"):
                    packages = client.solve(
                        [client.indexes(FORGE)], list(PROGRAMS), [], [], solving.virtual_packages()
                    ).packages
            except Unsolvable as error:
                hint = "check that your conda mirror carries conda-forge"
                raise CudaenvError(
                    "unavailable", "conda-forge has no CMake for this machine", hint, str(error)
                ) from None
            home = cache_entries.claim_empty("tools/build")
            install.link(client, packages, home, home)
            (home / "programs").mkdir()
            for name in PROGRAMS:
                (home / "programs" / name).symlink_to(f"../bin/{name}")
    return home / "programs"
