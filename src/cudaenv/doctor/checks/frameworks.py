"""Whether TensorFlow, JAX, PaddlePaddle and Numba find their libraries, and what they compile their kernels with."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.doctor import needs
from cudaenv.doctor.checks.libraries import shadowed, unmet
from cudaenv.doctor.finding import ERROR, WARNING, Finding, Remedy, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries, recipes
from cudaenv.model.versions import numbers
from cudaenv.probe import declared, required_libraries, xla
from cudaenv.probe.python import Env
from cudaenv.probe.resolution import Missing, Process


def check(inspection: Inspection) -> Iterator[Finding]:
    if (env := inspection.env) is None:
        return
    # They carry on with the CPU, which is right where there is no GPU.
    severity = ERROR if inspection.machine.gpus else WARNING
    for of_framework in (_tensorflow, _paddle, _declared):
        yield from (finding._replace(severity=severity) for finding in of_framework(inspection, env))
    for framework in xla.frameworks(env):
        if inspection.machine.runs(framework.major) and (finding := _compiler(inspection, env, framework)):
            yield finding._replace(severity=severity)
        elif (
            framework.name == "tensorflow"
            and inspection.machine.runs(framework.major)
            and not inspection.has_startup_hook
        ):
            yield from _hidden_ptxas(inspection, framework)


def _tensorflow(inspection: Inspection, env: Env) -> Iterator[Finding]:
    if not (wanted := required_libraries.tensorflow(env)):
        return
    process, folder = Process(inspection.environ, env.python), env.packages["tensorflow"]
    caller = process.dlopen(folder / "libtensorflow_framework.so.2")
    seldom = recipes.load("libraries")["tensorflow"]["seldom"]
    absent = []
    for name in wanted:
        is_served = name in inspection.own and libraries.known()[name].package in seldom
        if not is_served and not process.dlopen(name, caller):
            absent.append(Missing(name, str(folder)))
    yield from unmet(inspection, absent, "tensorflow", uses_torch=False)
    yield from (finding for finding in shadowed(inspection, process) if finding.severity == ERROR)


def _paddle(inspection: Inspection, env: Env) -> Iterator[Finding]:
    if not (wanted := required_libraries.paddle(env)):
        return
    process = Process(inspection.environ, env.python)
    absent = [
        Missing(name, str(by)) for name, by in wanted.items() if not process.find(libraries.known()[name].plain, None)
    ]
    has_wheels = needs.loads_wheels_itself(env.distributions.get("paddlepaddle-gpu"), env)
    if not (has_wheels and all(item.name in inspection.own for item in absent)):
        yield from unmet(inspection, absent, "paddlepaddle-gpu", uses_torch=False)


def _declared(inspection: Inspection, env: Env) -> Iterator[Finding]:
    for package in declared.in_env(env):
        process = Process(inspection.environ, env.python)
        absent = [name for name in package.sonames if name not in inspection.own and not process.find(name, None)]
        missing = [Missing(name, str(package.metadata)) for name in absent]
        yield from unmet(inspection, missing, package.name, uses_torch=False)
        needs_nvvm = package.uses_nvvm and inspection.machine.runs(package.major)
        if needs_nvvm and (fault := declared.nvvm_fault(env, package.major, inspection.environ, inspection.view)):
            message = f"{package.name} compiles its kernels with CUDA {package.major}'s NVVM and libdevice."
            yield _needs_nvcc(inspection, package.major, message, [fault])


def _hidden_ptxas(inspection: Inspection, framework: xla.Framework) -> Iterator[Finding]:
    """TensorFlow tries PATH before the wheel that came with it. The start-up hook puts the wheel's first."""
    ptxas = shutil.which("ptxas", path=inspection.environ.get("PATH"))
    if ptxas and (fault := xla.ptxas_fault(Path(ptxas), framework, inspection.machine)):
        message = "tensorflow takes the ptxas on PATH before its own, and that one does not fit."
        yield fixable("nvcc-mismatch", WARNING, message, [fault])


def _compiler(inspection: Inspection, env: Env, framework: xla.Framework) -> Finding | None:
    # The start-up hook is what points XLA at the selected toolkit.
    view = inspection.view if inspection.has_startup_hook else None
    if not (evidence := xla.lacking(framework, env, inspection.environ, inspection.machine, view)):
        return None
    message = f"{framework.name} compiles its kernels with CUDA {framework.major}'s ptxas and libdevice."
    if "xla_gpu_cuda_data_dir" in (flags := inspection.environ.get("XLA_FLAGS", "")) and "/opt/cudaenv/" not in flags:
        return Finding("nvcc-missing", ERROR, message, evidence, "take --xla_gpu_cuda_data_dir out of XLA_FLAGS")
    profiler = libraries.main_soname("cuda-cupti", framework.major) if framework.major > 11 else None
    return _needs_nvcc(inspection, framework.major, message, evidence, (profiler,) if profiler else ())


def _needs_nvcc(
    inspection: Inspection, major: int, message: str, evidence: list[str], sonames: tuple[str, ...] = ()
) -> Finding:
    """Return the finding whose cure is the part `nvcc`, with these libraries."""
    selected = inspection.state["selected"]
    packages = inspection.state["toolkits"][selected]["packages"] if inspection.view else []
    is_other_major = (numbers(selected) or inspection.cuda or (major,))[0] != major
    if is_other_major or any(package["name"] == "cudatoolkit" for package in packages):
        advice = f"install NVIDIA's wheel nvidia-cuda-nvcc{f'-cu{major}' * (major < 13)}, which has both"
        return Finding("nvcc-missing", ERROR, f"{message} The selected toolkit cannot supply them.", evidence, advice)
    remedy = Remedy(sonames, major=major, parts=("nvcc",))
    return fixable("nvcc-missing", ERROR, message, evidence)._replace(remedy=remedy)
