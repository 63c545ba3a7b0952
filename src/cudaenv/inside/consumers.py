"""Runs the real consumers of CUDA and prints what they loaded, a fact a line, so that a crash keeps what came before.

The argument is JSON: `libraries` (names to load), `cudnn` (a file to check), or `optimizer` (bitsandbytes' folder) with
`gpus` (capabilities) and `described`; `companions` (modules to import after torch) with `runs_kernels`; and `others`
(modules whose failure to import is only reported).
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

STEPS, TOLERANCE = 10, 0.1
SECONDS_PER_IMPORT = 120


def say(key: str, value: object, descriptor: int = 1) -> None:
    os.write(descriptor, f"\ncudaenv-fact {json.dumps([key, value])}\n".encode())


def mapped() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return sorted({line.split(None, 5)[5].rstrip("\n") for line in maps if ".so" in line})


@contextlib.contextmanager
def pretending(torch: Any, gpus: list[tuple[int, ...]]) -> Iterator[None]:
    """Answer the questions that bitsandbytes asks of torch and the driver as if these GPUs were here."""
    load = ctypes.CDLL

    def answering(*values: int) -> Any:
        def function(*pointers: Any) -> int:
            for pointer, value in zip(pointers, values):
                pointer._obj.value = value
            return 0

        return function

    def library(name: Any, *arguments: Any, **options: Any) -> Any:
        if name == "libcuda.so":
            return mock.Mock(
                cuInit=answering(),
                cuDeviceGetCount=answering(len(gpus)),
                cuDeviceGet=lambda pointer, index: answering(index)(pointer),
                cuDeviceComputeCapability=lambda major, minor, device: answering(*gpus[device.value])(major, minor),
            )
        loaded: Any = load(name, *arguments, **options)
        if "libcudart" in str(name):  # without a driver, CUDA 11's runtime does not tell its version
            major, minor = map(int, torch.version.cuda.split(".")[:2])
            loaded.cudaRuntimeGetVersion = answering(1000 * major + 10 * minor)
        return loaded

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "get_device_capability": lambda device=0: gpus[getattr(device, "idx", device) or 0],
    }
    with mock.patch.object(ctypes, "CDLL", library), mock.patch.multiple(torch.cuda, **answers):  # type: ignore[call-overload]
        yield


def import_optimizer(torch: Any, folder: str, stand_ins: list[tuple[int, ...]]) -> Any:
    """Import the bitsandbytes in `folder`. Only its loader sees the stand-in GPUs; the rest would go on to use them."""
    spec: Any = importlib.util.spec_from_file_location("bitsandbytes", f"{folder}/__init__.py")
    package = sys.modules["bitsandbytes"] = importlib.util.module_from_spec(spec)
    if stand_ins:
        with pretending(torch, stand_ins):
            importlib.import_module("bitsandbytes.cextension")
    spec.loader.exec_module(package)
    return package


def step_error(torch: Any, optimizer: Any, device: int) -> float:
    """Return how far `optimizer` moves a tensor from where torch's AdamW does, relative to the distance moved."""
    torch.manual_seed(0)
    start = torch.randn(256, 256).to(device)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    optimizers = optimizer([ours], lr=1e-2), torch.optim.AdamW([theirs], lr=1e-2)
    for _ in range(STEPS):
        ours.grad = torch.randn(256, 256).to(device)
        theirs.grad = ours.grad.clone()
        for each in optimizers:
            each.step()
    return float(((ours - theirs).norm() / (theirs - start).norm()).detach())


def check_optimizer(torch: Any, folder: str, gpus: list[tuple[int, ...]], real: bool) -> None:
    bitsandbytes = import_optimizer(torch, folder, [] if real else gpus)
    loader = sys.modules["bitsandbytes.cextension"]
    native = getattr(loader, "COMPILED_WITH_CUDA", False) or vars(type(loader.lib)).get("compiled_with_cuda") is True
    say("binary", [path for path in mapped() if "libbitsandbytes" in path])
    if not native:
        raise SystemExit(1)
    errors = []
    for device in range(torch.cuda.device_count() if real else 0):
        try:
            with torch.cuda.device(device):
                errors.append(step_error(torch, bitsandbytes.optim.AdamW8bit, device))
        except RuntimeError as error:
            if "out of memory" not in str(error) and "busy or unavailable" not in str(error):
                raise
    if not all(error < TOLERANCE for error in errors):
        raise SystemExit(f"AdamW8bit strays from torch.optim.AdamW: relative errors {errors}")
    say("steps", errors)


def check_companions(names: list[str]) -> None:
    """Import each, with its compiled part. An undeclared import that the env lacks is reported, and is no failure."""
    for name in names:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if (error.name or name).partition(".")[0] in (name, "torch"):
                raise
            say(f"{name} lacks", error.name)
            continue
        # These two go on without their kernels.
        if failure := getattr(sys.modules.get(f"{name}._cpp_lib"), "_cpp_library_load_exception", None):
            raise SystemExit(f"{name}: {' '.join(str(failure).split())}")
        if not getattr(sys.modules.get(f"{name}.extension"), "_has_ops", lambda: True)():
            raise SystemExit(f"{name} cannot load its compiled operators")


def import_others(names: list[str]) -> None:
    """Import these in a fork, which runs beside the other checks and cannot disturb them."""
    if not names or os.fork():
        return
    facts, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
    os.register_at_fork(after_in_child=lambda: os.close(facts))  # or a package's own fork would keep cudaenv waiting
    sys.argv[1:] = []  # some packages read them when they are imported
    try:
        for name in names:
            signal.alarm(SECONDS_PER_IMPORT)
            problem = ""
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:
                problem = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            say(f"import {name}", problem, facts)
    finally:
        os._exit(0)


def run_kernels(torch: Any) -> int:
    """Run a kernel of torch's own and one of cuBLAS on each GPU that has room for it."""
    torch.cuda.init()
    worked = 0
    for device in range(torch.cuda.device_count()):
        try:
            ones = torch.ones(8, 8, device=f"cuda:{device}")
            if float((ones @ ones).sum()) != 8**3:
                raise SystemExit(f"GPU {device} computes a wrong result")
            worked += 1
        except RuntimeError as error:
            if "out of memory" not in str(error) and "busy or unavailable" not in str(error):
                raise
    return worked


def main(
    cudnn: str = "",
    optimizer: str = "",
    gpus: Any = (),
    described: bool = False,
    libraries: Any = (),
    companions: Any = None,
    runs_kernels: bool = False,
    others: Any = (),
) -> None:
    for name in libraries:
        ctypes.CDLL(name)
    if libraries:
        return
    if cudnn:
        raise SystemExit(ctypes.CDLL(cudnn).cudnnCnnInferVersionCheck())
    if companions is not None:  # compiling new wheels is most of the wait, so the next import should not repeat it
        sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    if others and companions is None:
        import_others(others)
        return
    import torch

    say("torch", mapped())
    if companions is not None:
        check_companions(companions)
        import_others(others)  # before CUDA starts, which a fork cannot share
        say("kernels", run_kernels(torch) if runs_kernels else 0)
    if optimizer:
        check_optimizer(torch, optimizer, list(map(tuple, gpus)), not described and torch.cuda.is_available())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
