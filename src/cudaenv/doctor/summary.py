"""The facts at the top of `doctor`'s screen."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

from cudaenv.doctor.checks import hooks, optimizer
from cudaenv.doctor.inspection import Inspection
from cudaenv.errors import CudaenvError
from cudaenv.model.versions import dotted, driver_text


def facts(inspection: Inspection) -> dict[str, str]:
    env, machine, copy = inspection.env, inspection.machine, inspection.optimizer
    gpus = Counter(
        f"{gpu.name} ({dotted(gpu.capability)})" if gpu.name else dotted(gpu.capability) for gpu in machine.gpus
    )
    held = inspection.state["toolkits"][inspection.view.name] if inspection.view else None
    binary = ""
    with suppress(CudaenvError):
        binary = (
            f"; torch's CUDA calls for {optimizer.wanted(inspection, copy, inspection.cuda)[0]}"
            if copy and inspection.cuda
            else ""
        )
    found = {
        "prefix": str(inspection.prefix) + (f" (Python {dotted(env.version)})" if env else ""),
        "driver": driver_text(machine.driver),
        "gpus": ", ".join(f"{count} x {name}" if count > 1 else name for name, count in gpus.items()),
        "toolkit": f"{held['version']} ({held['profile']}, {held['source'] or 'links only'})" if held else "",
        "nvcc": f"{dotted(inspection.nvcc)} in {inspection.short(inspection.cuda_home)}"
        if inspection.cuda_home and inspection.nvcc
        else "",
        "torch": f"{env.torch.version} ({f'CUDA {dotted(env.cuda)}' if env.cuda else 'no CUDA'})"
        if env and env.torch
        else "",
        "cudnn": dotted(inspection.cudnn)
        or next((one["version"] for one in (held["packages"] if held else []) if one["name"] == "cudnn"), ""),
        "bitsandbytes": copy.release + binary if copy else "",
        "hooks": ("lost" if hooks.lost(inspection) else "in place") if inspection.view else "",
    }
    return {name: value or "none" for name, value in found.items()}
