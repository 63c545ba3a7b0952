"""The facts at the top of `doctor`'s screen."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from cudaenv.doctor.checks import hooks, optimizer
from cudaenv.doctor.scene import Scene
from cudaenv.errors import CudaenvError
from cudaenv.model.versions import dotted, driver_text


def facts(scene: Scene) -> dict[str, str]:
    env, machine, copy = scene.env, scene.machine, scene.optimizer
    gpus = Counter(
        f"{gpu.name} ({dotted(gpu.capability)})" if gpu.name else dotted(gpu.capability) for gpu in machine.gpus
    )
    held = scene.state["toolkits"][scene.view.name] if scene.view else None
    binary = ""
    with suppress(CudaenvError):
        binary = (
            f"; torch's CUDA calls for {optimizer.wanted(scene, copy, scene.cuda)[0]}" if copy and scene.cuda else ""
        )
    found = {
        "prefix": str(scene.prefix) + (f" (Python {dotted(env.version)})" if env else ""),
        "driver": driver_text(machine.driver),
        "gpus": ", ".join(f"{count} x {name}" if count > 1 else name for name, count in gpus.items()),
        "toolkit": f"{held['version']} ({held['profile']}, {held['source'] or 'links only'})" if held else "",
        "nvcc": f"{dotted(scene.nvcc)} in {scene.short(scene.cuda_home)}" if scene.cuda_home and scene.nvcc else "",
        "torch": f"{env.torch.version} ({f'CUDA {dotted(env.cuda)}' if env.cuda else 'no CUDA'})"
        if env and env.torch
        else "",
        "cudnn": dotted(scene.cudnn),
        "bitsandbytes": copy.release + binary if copy else "",
        "hooks": ("lost" if hooks.lost(scene) else "in place") if scene.view else "",
    }
    return {name: value or "none" for name, value in found.items()}
