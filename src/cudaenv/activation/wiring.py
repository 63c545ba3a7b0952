"""Bringing a prefix's views and hooks into line with its state and its packages."""

from __future__ import annotations

from cudaenv.activation import hooks, links, preload, variables, view
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.probe import loader
from cudaenv.probe.python import Env
from cudaenv.system import files


def wire(prefix: Prefix, state: State, env: Env | None) -> bool:
    """Return whether anything changed."""
    supply = links.Supply.of(prefix, env)
    described = state["wishes"].get("gpu") or state["wishes"].get("driver")
    driver_alias = bool(
        described or (loader.system_library(f"{preload.DRIVER}.1") and not loader.system_library(preload.DRIVER))
    )
    changed, startup = False, state["repair"] is not None
    for minor in state["toolkits"]:
        content = view.entries(prefix, minor, supply, driver_alias)
        startup |= any(name.startswith("preload/") for name in content)
        changed |= files.mirror(prefix.view(minor), content, variables.LINK_FOLDERS)
    return hooks.install(prefix, state, env.site if env and startup else None) or changed
