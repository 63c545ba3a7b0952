"""Whether cudaenv's own files are in place."""

from __future__ import annotations

from collections.abc import Iterator

from cudaenv.activation import hooks
from cudaenv.doctor.finding import ERROR, FIX, WARNING, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.project import remembered
from cudaenv.toolkit import folders


def lost(scene: Scene) -> list[str]:
    if not scene.view:
        return []
    minor, prefix = scene.view.name, scene.prefix
    found = [f"{name} is missing, or was rewritten" for name in hooks.stale(prefix)]
    if (scene.view / "preload").is_dir() and scene.env and not (scene.env.site / "cudaenv.pth").exists():
        found.append("cudaenv.pth is missing")
    if not (scene.view / "version").exists() or not folders.holds(
        prefix.toolkit(minor), minor, scene.state["toolkits"][minor]
    ):
        found.append(f"the files of CUDA {minor} are missing")
    return found


def check(scene: Scene) -> Iterator[Finding]:
    if evidence := lost(scene):
        message = "Activating this env does not reach its toolkit: the env was moved, or its scripts were made again."
        yield Finding("hook-lost", ERROR, message, evidence[:3], FIX)
    elif not scene.state["toolkits"] and (record := remembered.load(scene.prefix)):
        message = "This env had a toolkit before it was made again."
        yield Finding("hook-lost", WARNING, message, [f"it held CUDA {', '.join(record['toolkits'])}"], "cudaenv sync")
