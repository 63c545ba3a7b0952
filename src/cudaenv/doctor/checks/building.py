"""Whether CUDA code could be compiled. Many envs never compile, so none of this is an error."""

from __future__ import annotations

import shutil
from collections.abc import Iterator

from cudaenv.doctor.finding import HARMLESS, WARNING, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.model import releases
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers
from cudaenv.probe import compiler, machine
from cudaenv.toolkit import resolve

COMPILES_AT_RUN_TIME = {"deepspeed", "flashinfer-python", "exllamav2"}


def check(scene: Scene) -> Iterator[Finding]:
    env, home = scene.env, scene.cuda_home
    compiles = sorted(COMPILES_AT_RUN_TIME & env.distributions.keys()) if env else []
    add = f"cudaenv add {dotted(scene.cuda or scene.nvcc)}".strip() + " --profile dev" * bool(scene.view)
    if env and "triton" in env.packages and env.cuda:
        lacking = ["there is no C compiler"] * (
            not any(
                shutil.which(name, path=scene.environ.get("PATH"))
                for name in (scene.environ.get("CC", "cc"), "gcc", "clang")
            )
        )
        if lacking := lacking + [f"{env.include}/Python.h is missing"] * (not (env.include / "Python.h").exists()):
            message = "Triton compiles at run time (torch.compile), and could not here."
            yield Finding("build-tools", WARNING, message, lacking, "sudo apt install build-essential python3-dev")
    if not (home and scene.nvcc):
        if scene.cuda:
            message = (
                f"There is no nvcc, which {compiles[0]} needs."
                if compiles
                else "There is no nvcc. Only compiling needs one."
            )
            yield Finding(
                "nvcc-missing",
                WARNING if compiles else HARMLESS,
                message,
                [f"CUDA_HOME would be {home}"] * bool(home),
                add,
            )
        return
    nvcc = f"{home}/bin/nvcc is {dotted(scene.nvcc)}"
    if scene.cuda and scene.nvcc[0] != scene.cuda[0]:
        message = f"Only if you compile: nvcc is CUDA {dotted(scene.nvcc)}, and torch uses {dotted(scene.cuda)}."
        yield Finding("nvcc-mismatch", WARNING, message, [nvcc], add)
        return
    for gpu in scene.machine.capabilities:
        if not releases.compiles_for(scene.nvcc, gpu):
            message = f"Compiling for compute capability {dotted(gpu)} takes {releases.describe_span(gpu)}."
            yield Finding("nvcc-mismatch", WARNING, message, [nvcc], "cudaenv add VERSION")
    library = any((home / folder / "libcudart.so").exists() for folder in ("lib64", "lib", PLATFORM.multiarch_folder))
    if lacking := ["include/cuda_runtime.h"] * (not (home / "include/cuda_runtime.h").exists()) + [
        "lib64/libcudart.so"
    ] * (not library):
        message = "Builds would not find CUDA's headers or libraries under CUDA_HOME."
        yield Finding("toolkit-layout", WARNING, message, [f"{home} has no {name}" for name in lacking], add)
    gcc = compiler.gcc_major(scene.environ.get("CXX") or "g++")
    newest, glibc = releases.facts(scene.nvcc)["gcc"], numbers(releases.major_facts(scene.nvcc[0]).get("glibc", "99"))
    ours = scene.view and home == scene.view and not resolve.lacks_compiler(scene.state["toolkits"][scene.view.name])
    if not ours and ((gcc or 99) > newest or machine.glibc() > glibc):
        evidence = [
            nvcc,
            f"it accepts GCC {newest} at most; g++ is {gcc or 'missing'}, glibc {dotted(machine.glibc())}",
        ]
        yield Finding("host-compiler", WARNING, "nvcc would refuse this system's compiler or headers.", evidence, add)
