"""Whether TensorFlow, JAX, PaddlePaddle and Numba find their libraries, and what they compile their kernels with."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.doctor import needs
from cudaenv.doctor.checks.libraries import shadowed, unmet
from cudaenv.doctor.finding import ERROR, FIX, WARNING, Finding, Remedy, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries, recipes, releases
from cudaenv.model.versions import driver_text, numbers
from cudaenv.probe import declared, required_libraries, xla
from cudaenv.probe.python import Env
from cudaenv.probe.resolution import Missing, Process

FIRST_BINDINGS = 12  # the first CUDA whose cuda-bindings today's packages take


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
    bindings = env.distributions.get("cuda-bindings")
    major = (numbers(bindings.version) or (0,))[0] if bindings else 0
    if bindings and major and not inspection.machine.runs(major):
        if (major,) != env.cuda[:1]:  # else it came with torch, and follows that
            yield _bindings_too_new(inspection, env, bindings.version, major)
        return
    for package in declared.in_env(env):
        process = Process(inspection.environ, env.python)
        absent = [name for name in package.sonames if name not in inspection.own and not process.find(name, None)]
        missing = [Missing(name, str(package.metadata)) for name in absent]
        yield from unmet(inspection, missing, package.name, uses_torch=False)
        if package.uses_nvvm and (
            fault := declared.nvvm_fault(env, package.major, inspection.environ, inspection.view)
        ):
            message = f"{package.name} compiles its kernels with CUDA {package.major}'s NVVM and libdevice."
            yield _needs_nvcc(inspection, package.major, message, [fault])


def _bindings_too_new(inspection: Inspection, env: Env, version: str, major: int) -> Finding:
    driver, floor = driver_text(inspection.machine.driver), releases.major_facts(major)["driver"]
    message = f"cuda-bindings {version} is for CUDA {major}, which driver {driver} cannot run."
    finding = Finding("driver-too-old", ERROR, message, advice=f"update the driver to {floor} or newer")
    names = [name for name in ("cuda-bindings", "cuda-python") if name in env.distributions]
    if inspection.majors[0] < FIRST_BINDINGS or not inspection.torch_is_changeable:
        return finding
    wheels = tuple((name, f"=={inspection.majors[0]}.*") for name in names)
    return finding._replace(command=FIX, remedy=Remedy(wheels=wheels))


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
