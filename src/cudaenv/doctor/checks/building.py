"""Whether CUDA code could be compiled. Many envs never compile, so this is an error only where an import fails."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.activation import defaults
from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import releases
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import compiler, nvcc
from cudaenv.project import host_compiler

COMPILES_AT_RUN_TIME = {"deepspeed", "flashinfer-python", "exllamav2"}
# These releases run nvcc when they are imported on a machine with a GPU.
DEEPSPEED_RUNNING_NVCC = ((0, 14, 1), (0, 19, 7))


def check(inspection: Inspection) -> Iterator[Finding]:
    env, home = inspection.env, inspection.cuda_home
    compiles = sorted(COMPILES_AT_RUN_TIME & env.distributions.keys()) if env else []
    version = dotted(inspection.cuda or inspection.nvcc)
    add = ["cudaenv", "add", version, *(["--profile", "dev"] if inspection.view else [])]
    if env and "triton" in env.packages and env.cuda:
        compilers, lacking = (inspection.environ.get("CC", "cc"), "gcc", "clang"), []
        if not any(shutil.which(name, path=inspection.environ.get("PATH")) for name in compilers):
            lacking.append("there is no C compiler")
        if not (env.include / "Python.h").exists():
            lacking.append(f"{env.include}/Python.h is missing")
        if lacking:
            message = "Triton compiles at run time (torch.compile), and could not here."
            yield Finding("build-tools", WARNING, message, lacking, "sudo apt install build-essential python3-dev")
    selected = inspection.state["toolkits"].get(inspection.state["selected"])
    if not (inspection.cuda or compiles or (selected and home == inspection.view and selected["profile"] != "needed")):
        return  # nothing here compiles, so the system's nvcc is no concern of this env's
    if inspection.torch_cannot_run:
        return  # `add` would refuse this CUDA, and torch's own finding says why
    if not (home and inspection.nvcc):
        if inspection.cuda:
            message = (
                f"There is no nvcc, which {compiles[0]} needs."
                if compiles
                else "There is no nvcc. Only compiling needs one."
            )
            yield Finding(
                "nvcc-missing",
                ERROR if _fails_at_import(inspection) else WARNING if compiles else HARMLESS,
                message,
                [f"CUDA_HOME would be {home}"] if home else [],
                command=add,
            )
        return
    found = f"{home}/bin/nvcc is {dotted(inspection.nvcc)}"
    if inspection.cuda and inspection.nvcc[0] != inspection.cuda[0]:
        whom = f"{compiles[0]} cannot compile its kernels" if compiles else "Only if you compile"
        message = f"{whom}: nvcc is CUDA {dotted(inspection.nvcc)}, and torch uses {dotted(inspection.cuda)}."
        yield Finding("nvcc-mismatch", WARNING, message, [found], command=add)
        return
    for gpu in inspection.machine.capabilities:
        if not releases.compiles_for(inspection.nvcc, gpu):
            message = f"Compiling for {inspection.machine.titles([gpu])} takes {releases.describe_span(gpu)}."
            is_cured = bool(inspection.cuda) and releases.compiles_for(inspection.cuda, gpu)
            advice = "use a torch and a toolkit of such a release"
            yield Finding("nvcc-mismatch", WARNING, message, [found], advice, add if is_cured else [])
    library = any((home / folder / "libcudart.so").exists() for folder in ("lib64", "lib", PLATFORM.multiarch_folder))
    present = {"include/cuda_runtime.h": (home / "include/cuda_runtime.h").exists(), "lib64/libcudart.so": library}
    if lacking := [name for name, exists in present.items() if not exists]:
        message = "Builds would not find CUDA's headers or libraries under CUDA_HOME."
        yield Finding("toolkit-layout", WARNING, message, [f"{home} has no {name}" for name in lacking], command=add)
        return
    yield from _host_compiler(inspection, home, add)


def _fails_at_import(inspection: Inspection) -> bool:
    deepspeed = inspection.env.distributions.get("deepspeed") if inspection.env else None
    first, last = DEEPSPEED_RUNNING_NVCC
    return bool(deepspeed and inspection.machine.gpus and first <= numbers(deepspeed.version) <= last)


def _host_compiler(inspection: Inspection, home: Path, add: list[str]) -> Iterator[Finding]:
    """Judge the compiler as `add` does: by what nvcc and torch accept, and by compiling a program."""
    snapshot, environ, cuda = inspection.snapshot, inspection.environ, inspection.nvcc
    if inspection.view and home == inspection.view:
        toolkit = inspection.state["toolkits"][home.name]
        add = ["cudaenv", "add", home.name]
        host = host_compiler.choose(snapshot, toolkit)
        is_current = host is not None and defaults.names_compiler(home, host)
        problem = host_compiler.nvcc_problem(snapshot, toolkit, environ)
    else:
        major = compiler.gcc_major(environ.get("CXX") or compiler.DEFAULT, environ["PATH"])
        is_current = host_compiler.allowed(snapshot, cuda).holds(major)
        problem = nvcc.problem(home / "bin/nvcc", nvcc.file_identity(home / "bin/nvcc"), [], environ)
    if problem:
        named = [name for name in nvcc.OVERRIDES if name in environ]
        advice, command = (f"unset {' '.join(named)}", []) if named else ("", add)
        yield Finding("host-compiler", WARNING, "nvcc cannot compile a small program.", [problem], advice, command)
    elif not is_current:
        message = f"CUDA builds here need {host_compiler.allowed(snapshot, cuda)}, and would get another compiler."
        yield Finding("host-compiler", WARNING, message, [f"{home}/bin/nvcc is {dotted(cuda)}"], command=add)
    for name, sentence in host_compiler.unsuitable_choices(snapshot, cuda, environ).items():
        yield Finding("host-compiler", WARNING, f"{sentence}.", [f"{name}={environ[name]}"], f"unset {name}")
