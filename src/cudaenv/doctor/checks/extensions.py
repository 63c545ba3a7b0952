"""Whether other packages' binaries fit this torch, this CUDA and these GPUs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from cudaenv.doctor.checks.libraries import unmet
from cudaenv.doctor.checks.torch import device_code, pip
from cudaenv.doctor.finding import ERROR, WARNING, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries
from cudaenv.probe import elf, python, resolution
from cudaenv.probe.python import Env

TORCH_SYMBOL = re.compile(r"_Z(N|NK|TIN|TVN)(3c10|2at|5torch|6caffe2)")
TORCH_LIBRARY = re.compile(r"lib(c10|torch)\w*\.so")
# Providers for what is not installed; their packages try them and carry on.
OPTIONAL = re.compile(r"providers_tensorrt|libtorio_ffmpeg|libtorchcodec|torchaudio_ffmpeg")


def check(inspection: Inspection) -> Iterator[Finding]:
    env = inspection.env
    if env is None:
        return

    @cache
    def exported(name: str) -> set[str]:
        return (
            elf.symbols(env.torch.folder / "lib" / name).defined
            if env.torch and (env.torch.folder / "lib" / name).exists()
            else set()
        )

    for path in inspection.extensions:
        needed = resolution.needed(path)
        package = inspection.short(path).partition("/")[0].partition(".")[0]
        uses_torch = env.torch and any(map(TORCH_LIBRARY.fullmatch, needed))
        if OPTIONAL.search(path.name) or not (uses_torch or libraries.known().keys() & set(needed)):
            continue
        before = len(inspection.loaded.missing)
        inspection.loaded.dlopen(path)
        found = list(unmet(inspection, inspection.loaded, inspection.loaded.missing[before:], path))
        if package == "onnxruntime":  # it carries on with the CPU, which is right where there is no GPU
            found = [
                finding._replace(severity=ERROR if inspection.machine.gpus or env.cuda else WARNING)
                for finding in found
            ]
        yield from found
        if uses_torch:
            absent = set(filter(TORCH_SYMBOL.match, elf.symbols(path).undefined))
            for name in (
                "libc10.so",
                "libc10_cuda.so",
                "libtorch_cpu.so",
                "libtorch_python.so",
                "libtorch_cuda.so",
                *needed,
            ):
                absent = absent and absent - exported(name)
            if absent := {symbol for symbol in absent if not _sibling_has(path, needed, symbol)}:
                yield _mismatch(inspection, env, package, f"{inspection.short(path)} needs {min(absent)}")
        # Some packages keep kernels for newer GPUs in files of their own, and load them only there.
        severity = ERROR if uses_torch and "sm" not in path.name else WARNING
        for finding in device_code(inspection, path, package, "cudaenv build SOURCE"):
            yield finding._replace(severity=severity)
    yield from _build_records(inspection, env)


def _sibling_has(path: Path, needed: tuple[str, ...], symbol: str) -> bool:
    siblings = (path.with_name(name) for name in needed if "/" not in name)
    return any(symbol in elf.symbols(sibling).defined for sibling in siblings if sibling.is_file())


def _mismatch(inspection: Inspection, env: Env, package: str, evidence: str) -> Finding:
    assert env.torch
    name = package.removesuffix("_2_cuda").replace("_", "-")
    fix = f"{pip(inspection)} install --no-cache-dir --upgrade {name} torch=={env.torch.version.partition('+')[0]}"
    return Finding(
        "ext-abi-mismatch", ERROR, f"{package} was built for another torch than {env.torch.version}.", [evidence], fix
    )


def _build_records(inspection: Inspection, env: Env) -> Iterator[Finding]:
    """Check what torchvision and xformers record of their builds, as they do themselves at import."""
    for site in env.sites if env.torch and env.cuda else []:
        version = python.assigned(site / "torchvision/version.py", "__version__")
        if ((tag := re.search(r"\+cu(\d\d)", version)) and int(tag[1]) != env.cuda[0]) or version.endswith("+cpu"):
            yield _mismatch(inspection, env, "torchvision", f"torchvision is {version}")
        with suppress(OSError, ValueError, KeyError, TypeError):
            built = json.loads((site / "xformers/cpp_lib.json").read_bytes())["version"]
            if built["cuda"] // 100 != env.cuda[0]:
                yield _mismatch(inspection, env, "xformers", f"it was built for torch {built['torch']}")
