"""Whether torch is a build for this machine, and whether its NVIDIA wheels are whole."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import releases
from cudaenv.model.versions import dotted
from cudaenv.probe import devicecode, elf, python
from cudaenv.probe.installed import record


def pip(inspection: Inspection) -> str:
    """Return the start of a command that installs into this env."""
    target = shlex.quote(str(inspection.prefix.python))
    return f"{target} -m pip" if inspection.env and "pip" in inspection.env.packages else f"UV_PYTHON={target} uv pip"


def check(inspection: Inspection) -> Iterator[Finding]:
    env = inspection.env
    if env is None:
        return
    if env.torch and not env.cuda and not python.assigned(env.torch.folder / "version.py", "hip"):
        gpus = inspection.machine.gpus
        yield Finding(
            "cpu-torch",
            ERROR if gpus else HARMLESS,
            "torch is a CPU build" + (", so it cannot use the GPU." if gpus else "."),
            [f"torch {env.torch.version}"],
            f"{pip(inspection)} install --force-reinstall torch=={env.torch.version.partition('+')[0]}" if gpus else "",
        )
    if env.torch and env.cuda:
        yield from device_code(inspection, env.torch.folder / "lib/libtorch_cuda.so", f"torch {env.torch.version}")
        yield from _overlap(inspection)
    if "tensorflow" in env.packages and env.cuda:
        message = (
            "TensorFlow will warn of cuDNN factories and TensorRT. Beside torch it serves TensorBoard; install nothing."
        )
        yield Finding("noise", HARMLESS, message, [inspection.short(env.packages["tensorflow"])])


def device_code(inspection: Inspection, path: Path, name: str, fix: str = "") -> Iterator[Finding]:
    gpus = inspection.machine.capabilities
    with suppress(elf.NotElf):
        code = devicecode.read(path) if gpus else None
        if (
            code
            and any(code)
            and (lacking := [gpu for gpu in gpus if not (code.runs_on(gpu) or code.compiles_on(gpu))])
        ):
            held = sorted(code.sass | code.exact)
            older = bool(held) and lacking[0] < held[0]
            build = (
                "an older torch, or one for an older CUDA"
                if older
                else f"a torch for {releases.describe_span(lacking[0])}"
            )
            yield Finding(
                "no-kernel-image" if lacking == gpus else "mixed-gpus",
                ERROR,
                f"{name} has no code for {inspection.machine.titles(lacking)}.",
                [f"{inspection.short(path)} has {', '.join(map(dotted, held))}"],
                fix
                or f"install {build}" + (", or hide that card with CUDA_VISIBLE_DEVICES" if lacking != gpus else ""),
            )


def _overlap(inspection: Inspection) -> Iterator[Finding]:
    """Find files that NVIDIA's wheels for two CUDA majors have both written."""
    assert inspection.env
    installed, suffix = inspection.env.distributions, f"-cu{inspection.cuda[0]}"
    for name, wheel in installed.items():
        if not (name.startswith("nvidia-") and name.endswith(suffix)):
            continue
        entries = (entry for entry in record(wheel.info, ".so") if re.search(r"\.so[.\d]*$", entry.path))
        paths = {wheel.info.parent / entry.path: entry.size for entry in entries}
        wrong = [path for path, size in paths.items() if size and (not path.exists() or path.stat().st_size != size)]
        rivals = [other for other in installed if other != name and other[:-2] == name[:-2]]
        if wrong and (rivals or name.startswith(("nvidia-cudnn", "nvidia-nccl"))):
            remove = f"{pip(inspection)} uninstall {' '.join(rivals)} && " if rivals else ""
            yield Finding(
                "wheel-overlap",
                ERROR if rivals or not wrong[0].exists() else WARNING,
                f"Files of {name} were overwritten or removed" + (f" by {rivals[0]}." if rivals else "."),
                [inspection.short(path) for path in wrong[:3]],
                f"{remove}{pip(inspection)} install --force-reinstall --no-deps {name}=={wheel.version}",
            )
