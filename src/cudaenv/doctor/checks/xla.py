"""Whether TensorFlow finds its libraries, and whether it and JAX find what XLA compiles with."""

from __future__ import annotations

from collections.abc import Iterator

from cudaenv.doctor.checks.libraries import shadowed, unmet
from cudaenv.doctor.finding import ERROR, WARNING, Finding, Remedy, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries, recipes
from cudaenv.model.versions import numbers
from cudaenv.probe import required_libraries, xla
from cudaenv.probe.python import Env
from cudaenv.probe.resolution import Missing, Process


def check(inspection: Inspection) -> Iterator[Finding]:
    if (env := inspection.env) is None:
        return
    # Both carry on with the CPU, which is right where there is no GPU.
    severity = ERROR if inspection.machine.gpus else WARNING
    yield from (finding._replace(severity=severity) for finding in _tensorflow(inspection, env))
    for framework in xla.frameworks(env):
        if inspection.machine.runs(framework.major) and (finding := _compiler(inspection, env, framework)):
            yield finding._replace(severity=severity)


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


def _compiler(inspection: Inspection, env: Env, framework: xla.Framework) -> Finding | None:
    # The start-up hook is what points XLA at the selected toolkit.
    view = inspection.view if inspection.has_startup_hook else None
    if not (evidence := xla.lacking(framework, env, inspection.environ, inspection.machine, view)):
        return None
    message = f"{framework.name} compiles its kernels with CUDA {framework.major}'s ptxas and libdevice."
    selected = inspection.state["selected"]
    packages = inspection.state["toolkits"][selected]["packages"] if inspection.view else []
    is_other_major = (numbers(selected) or inspection.cuda or (framework.major,))[0] != framework.major
    if is_other_major or any(package["name"] == "cudatoolkit" for package in packages):
        advice = (
            f"install NVIDIA's wheel nvidia-cuda-nvcc{f'-cu{framework.major}' * (framework.major < 13)}, which has both"
        )
        return Finding("nvcc-missing", ERROR, f"{message} The selected toolkit cannot supply them.", evidence, advice)
    profiler = libraries.main_soname("cuda-cupti", framework.major) if framework.major > 11 else None
    remedy = Remedy((profiler,) if profiler else (), major=framework.major, parts=("nvcc",))
    return fixable("nvcc-missing", ERROR, message, evidence)._replace(remedy=remedy)
