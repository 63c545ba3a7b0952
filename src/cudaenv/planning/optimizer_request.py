"""Whether an env without bitsandbytes has asked for it, and for which versions."""

from __future__ import annotations

from typing import NamedTuple

from cudaenv.probe.python import why_no_cuda_torch
from cudaenv.probe.snapshot import Snapshot


class OptimizerRequest(NamedTuple):
    pin: str = ""  # the version specifier, which counts only if the env has no bitsandbytes
    is_asked_for: bool = True  # or is installed
    project_is_silent: bool = False  # it declares no dependencies at all


def of(snapshot: Snapshot, release: str) -> OptimizerRequest:
    """Return the request for `release` if there is one, else the project's."""
    env = snapshot.env
    if release:
        return OptimizerRequest(f"=={release}")
    if env is None or why_no_cuda_torch(env) or "bitsandbytes" in env.packages:
        return OptimizerRequest()
    from cudaenv.project import pins

    listings = pins.read(snapshot)
    pin = pins.optimizer_pin(listings)
    return OptimizerRequest(pin or "", pin is not None, not any(listing.declares_any for listing in listings))
