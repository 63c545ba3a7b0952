"""Whether torch is a build for this machine, and whether its NVIDIA wheels are whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import torch_builds
from cudaenv.model.versions import dotted, numbers
from cudaenv.planning import torch_choice
from cudaenv.probe import devicecode, elf, installed, python
from cudaenv.probe.python import Env


def check(inspection: Inspection) -> Iterator[Finding]:
    env = inspection.env
    if env is None:
        return
    if env.torch and not env.cuda and not python.assigned(env.torch.folder / "version.py", "hip"):
        gpus = inspection.machine.gpus
        message = "torch is a CPU build" + (", so it cannot use the GPU." if gpus else ".")
        finding = Finding("cpu-torch", ERROR if gpus else HARMLESS, message, [f"torch {env.torch.version}"])
        yield inspection.with_other_torch(finding) if gpus else finding
    if env.torch and env.cuda:
        library = env.torch.folder / torch_choice.CUDA_LIBRARY
        yield from map(inspection.with_other_torch, device_code(inspection, library, f"torch {env.torch.version}"))
        yield from _overlap(inspection)
    if env.torch:
        yield from _numpy_and_triton(inspection, env)
    if "tensorflow" in env.packages and env.cuda:
        message = (
            "TensorFlow will warn of cuDNN factories and TensorRT. Beside torch it serves TensorBoard; install nothing."
        )
        yield Finding("noise", HARMLESS, message, [inspection.short(env.packages["tensorflow"])])


def device_code(inspection: Inspection, path: Path, name: str, fix: str = "") -> Iterator[Finding]:
    gpus = inspection.machine.capabilities
    with suppress(elf.NotElf):
        code = devicecode.read(path) if gpus else None
        if code and (lacking := code.lacking(gpus)):
            held = sorted(code.sass | code.exact)
            yield Finding(
                "no-kernel-image" if lacking == gpus else "mixed-gpus",
                ERROR,
                f"{name} has no code for {inspection.machine.titles(lacking)}.",
                [f"{inspection.short(path)} has {', '.join(map(dotted, held))}"],
                fix,
            )


def _numpy_and_triton(inspection: Inspection, env: Env) -> Iterator[Finding]:
    assert env.torch
    title, present = f"torch {env.torch.version}", env.distributions

    def curable(finding: Finding, name: str, specifier: str) -> Finding:
        if installed.is_from_source(present[name].info):
            return finding._replace(advice=f"install {name}{specifier}; cudaenv leaves your own build of it alone")
        if installed.installer_name(present[name].info) == "conda" or not inspection.torch_is_changeable:
            return finding._replace(advice=f"install {name}{specifier} the way that torch was installed")
        return finding.cured_by_wheel(name, specifier)

    is_old = numbers(env.torch.version) < torch_builds.FIRST_FOR_NUMPY_2
    if is_old and "numpy" in present and numbers(present["numpy"].version) >= (2,):
        message = f"{title} was built for NumPy 1, and cannot exchange arrays with NumPy 2."
        yield curable(Finding("numpy-too-new", ERROR, message, [f"numpy {present['numpy'].version}"]), "numpy", "<2")
    for wanted in (
        installed.applying(present["torch"].info, env.version) if {"torch", "triton"} <= present.keys() else ()
    ):
        if wanted.name == "triton" and not wanted.specifier.contains(present["triton"].version, prereleases=True):
            message = f"{title} requires triton{wanted.specifier}, so torch.compile may fail."
            finding = Finding("triton-release", WARNING, message, [f"triton {present['triton'].version}"])
            yield curable(finding, "triton", str(wanted.specifier))


def _overlap(inspection: Inspection) -> Iterator[Finding]:
    """Find files that NVIDIA's wheels for two CUDA majors have both written."""
    assert inspection.env
    present, suffix = inspection.env.distributions, f"-cu{inspection.cuda[0]}"
    for name, wheel in present.items():
        if not (name.startswith("nvidia-") and name.endswith(suffix)):
            continue
        entries = (entry for entry in installed.record(wheel.info, ".so") if re.search(r"\.so[.\d]*$", entry.path))
        paths = {wheel.info.parent / entry.path: entry.size for entry in entries}
        wrong = [path for path, size in paths.items() if size and (not path.exists() or path.stat().st_size != size)]
        rivals = [other for other in present if other != name and other[:-2] == name[:-2]]
        if wrong and (rivals or name.startswith(("nvidia-cudnn", "nvidia-nccl"))):
            finding = Finding(
                "wheel-overlap",
                ERROR if rivals or not wrong[0].exists() else WARNING,
                f"Files of {name} were overwritten or removed" + (f" by {rivals[0]}." if rivals else "."),
                [inspection.short(path) for path in wrong[:3]],
                f"reinstall {name} {wheel.version}",
            )
            # A warning may be about the user's own patch, which a repair of something else must not undo.
            yield finding.cured_by_wheel(name, f"=={wheel.version}") if finding.severity == ERROR else finding
