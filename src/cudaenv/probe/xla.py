"""Whether XLA, which TensorFlow and JAX compile their kernels with, would find ptxas and libdevice."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cudaenv.model.versions import numbers
from cudaenv.probe import python
from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env
from cudaenv.system import process

PTXAS, LIBDEVICE = "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"


class Framework(NamedTuple):
    name: str  # its distribution's
    major: int  # of its CUDA


def frameworks(env: Env) -> list[Framework]:
    """Return the env's CUDA builds of JAX and TensorFlow. Beside a CUDA torch, the latter is there for TensorBoard."""
    plugins = filter(None, (re.fullmatch(r"jax-cuda(\d\d)-plugin", name) for name in env.distributions))
    found = [Framework(plugin[0], int(plugin[1])) for plugin in plugins]
    if not env.cuda and (cuda := python.tensorflow_cuda(env)[0]):
        found.append(Framework("tensorflow", cuda[0]))
    return found


def lacking(
    framework: Framework, env: Env, environ: Mapping[str, str], machine: Machine, view: Path | None
) -> list[str]:
    """Return a line for each of the two that the framework would not find, or could not use."""
    named = re.findall(r"""--xla_gpu_cuda_data_dir=["']?([^\s"']+)""", environ.get("XLA_FLAGS", ""))
    if framework.name != "tensorflow":
        named += filter(None, map(environ.get, ("CUDA_ROOT", "CUDA_HOME")))
    wheels, conda = wheel_roots(env, framework.major), conda_roots(env)
    system = [*Path("/usr/local").glob(f"cuda-{framework.major}.*"), Path("/usr/local/cuda"), Path("/opt/cuda")]
    preferred = [*map(Path, named), *wheels, *conda, *filter(None, [view])]

    lines = [] if any((root / LIBDEVICE).exists() for root in [*preferred, *system]) else ["there is no libdevice"]
    if any((root / PTXAS).exists() for root in wheels):
        return lines
    on_path = shutil.which("ptxas", path=environ.get("PATH"))
    places = [*(root / PTXAS for root in preferred), *([Path(on_path)] if on_path else [])]
    ptxas = next(filter(Path.exists, [*places, *(root / PTXAS for root in system)]), None)
    fault = ptxas_fault(ptxas, framework, machine) if ptxas else "there is no ptxas"
    return [fault, *lines] if fault else lines


def wheel_roots(env: Env, major: int) -> list[Path]:
    return [site / "nvidia" / name for site in env.sites for name in ("cuda_nvcc", f"cu{major}")]


def conda_roots(env: Env) -> list[Path]:
    """Builds for conda look in their env."""
    return [env.python.parents[1]] if (env.python.parents[1] / "conda-meta").is_dir() else []


def major_of(ptxas: Path) -> int:
    return (numbers(process.run([ptxas, "--version"], timeout=20).stdout.partition("release ")[2]) or (0,))[0]


def ptxas_fault(ptxas: Path, framework: Framework, machine: Machine) -> str:
    major = major_of(ptxas)
    if major < framework.major:
        return f"{ptxas} is " + (f"of CUDA {major}" if major else "broken")
    if major > framework.major and not machine.runs(major):
        return f"{ptxas} is of CUDA {major}, whose code this driver cannot load"
    return ""
