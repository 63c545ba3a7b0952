"""The checks that a plan must pass once its actions are taken."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from cudaenv import events
from cudaenv.activation import hooks, variables
from cudaenv.errors import CudaenvError, OptimizerError
from cudaenv.journal.workspace import Workspace
from cudaenv.model import torch_builds
from cudaenv.model.versions import dotted
from cudaenv.probe import consumers, copies, importing
from cudaenv.probe.consumers import Report
from cudaenv.probe.python import Env
from cudaenv.probe.snapshot import Snapshot
from cudaenv.system import process
from cudaenv.toolkit import nccl

OPTIMIZER, BINARY = "bitsandbytes", "binary"  # subjects in a check's result
COMPILE = """import sys, importlib.machinery
sys.dont_write_bytecode = False
for path in sys.argv[1:]: importlib.machinery.SourceFileLoader("s", path).get_code("s")"""


class NcclLoads(NamedTuple):
    minor: str

    def run(self, work: Workspace) -> dict[str, str]:
        nccl.check(work.prefix, work.snapshot.env, self.minor)
        return {}


class StartupScriptsCompile(NamedTuple):
    """Have the env's Python compile the start-up hook, and keep the bytecode for starts that may not write it."""

    def run(self, work: Workspace) -> dict[str, str]:
        if (env := work.snapshot.env) and hooks.can_hook_python(work.prefix, env):
            scripts = [work.prefix.root / f"{name}.py" for name in hooks.STARTUP_SCRIPTS]
            if (result := process.run([env.python, "-ISB", "-c", COMPILE, *scripts], timeout=60)).returncode:
                events.listener.warn(f"Python's start-up hook does not work ({process.output_tail(result)})")
        return {}


class TorchWorks:
    """Import torch and its companions among `changed` in a child, and run a kernel on each GPU that is here.

    The modules `others` are imported too. `failures` then has those that fail, which is for the caller to judge.
    """

    def __init__(self, changed: Collection[str], others: importing.Modules | None = None) -> None:
        self.companions = [name for name in (*torch_builds.companions(), "triton") if name in changed]
        self.others = others or {}
        self.failures: dict[str, str] = {}

    def run(self, work: Workspace) -> dict[str, str]:
        return {"torch": self.ask(work, {})[1]}

    def ask(self, work: Workspace, request: Mapping[str, object]) -> tuple[Report, str]:
        """Return the child's report, which also answers `request`, and what works. So torch is imported once."""
        snapshot, prefix, env = work.snapshot, work.prefix, work.snapshot.env
        assert env and env.torch
        activated = variables.apply(snapshot.variables, prefix.path, prefix.view(work.state["selected"]))
        is_elsewhere = snapshot.machine.described or not snapshot.machine.gpus
        own = {"companions": self.companions, "others": list(self.others), "runs_kernels": not is_elsewhere}
        with events.listener.step(f"Checking {', '.join(['torch', *self.companions])}"):
            report = consumers.ask(env, activated, **request, **own)
            if "kernels" not in report.facts:
                hint = "nothing was changed; `cudaenv doctor` may show why, or name another release"
                raise CudaenvError("would-break", "the new wheels do not work in this env", hint, report.problem)
            self.failures = importing.failures_in(report.facts, self.others, env, activated)
        lacking = {name: report.facts[f"{name} lacks"] for name in self.companions if f"{name} lacks" in report.facts}
        for name, module in lacking.items():
            events.listener.warn(f"{name} imports {module}, which the env lacks")
        names = ", ".join(["torch", *(name for name in self.companions if name not in lacking)])
        count = report.facts["kernels"]
        kernels = (
            f"a kernel runs on {count} GPU{'s' * (count > 1)}" if count else "no kernel was run, as that needs the GPU"
        )
        if others := len({self.others[module] for module in self.others.keys() - self.failures.keys()}):
            names += f" and {others} more package{'s' * (others > 1)}"
        return report, f"importing {names} works; {kernels}"


class ConsumersWork(NamedTuple):
    """Run torch, bitsandbytes and cuDNN 8 in a child. One that fails is run again without activation."""

    binary: str = ""  # what bitsandbytes must load, if the plan has prepared it
    compares_optimizer: bool = False  # it could not be prepared, but must be no worse off
    new_torch: TorchWorks | None = None

    def run(self, work: Workspace) -> dict[str, str]:
        snapshot, prefix = work.snapshot, work.prefix
        found: dict[str, str] = {}
        if (env := snapshot.env) is None:
            return {}
        activated = variables.apply(snapshot.variables, prefix.path, prefix.view(work.state["selected"]))

        def passes(name: str, problem: str, **request: object) -> bool:
            if problem and not consumers.ask(env, variables.without_cudaenv(snapshot.variables), **request).problem:
                hint = (
                    "nothing was changed; try `--profile needed`, and please report this with `cudaenv doctor --report`"
                )
                raise CudaenvError("would-break", f"{name} works without this toolkit and fails with it", hint, problem)
            if problem and name != OPTIMIZER:
                events.listener.warn(f"{name} fails with and without cudaenv ({problem}); run `cudaenv doctor`")
            return not problem

        with_optimizer = bool(self.binary or (self.compares_optimizer and OPTIMIZER in env.packages))
        request = consumers.optimizer_request(env, snapshot.machine) if with_optimizer else {}
        if env.torch:
            if self.new_torch:
                report, works = self.new_torch.ask(work, request)
            else:
                with events.listener.step("Checking bitsandbytes" if self.binary else "Checking torch"):
                    report, works = consumers.ask(env, activated, **request), f"torch {env.torch.version} imports"
            if self.binary:
                found |= _optimizer_result(snapshot, env, report, self.binary)
            if passes("torch", "" if "torch" in report.facts else report.problem):
                found["torch"] = works
                passes(OPTIMIZER, report.problem, **request)
        if cudnn := copies.in_env(prefix, env).get("libcudnn.so.8"):
            with events.listener.step("Checking cuDNN"):
                problem = consumers.ask(env, activated, cudnn=str(cudnn)).problem
                # Some releases need the driver for this, and it may be on another machine.
                if "libcuda.so" not in problem and passes("cuDNN 8", problem, cudnn=str(cudnn)):
                    found["cuDNN"] = "cuDNN 8 loads its convolution library"
        return found


def _optimizer_result(snapshot: Snapshot, env: Env, report: Report, expected: str) -> dict[str, str]:
    """Return what bitsandbytes loaded and how far it was checked. Raise unless that is a working CUDA binary."""
    from cudaenv.optimizer import accept, package, rules

    copy = package.find(env)
    assert copy
    hint = "run `cudaenv doctor` for the cause"
    loaded = [os.path.basename(path) for path in report.facts.get("binary", [])]
    if report.problem or not loaded or "_cuda" not in loaded[0]:
        if "cannot open shared object" in report.problem and ".so." in report.problem:
            hint = f"run `cudaenv add {dotted(env.cuda)} --profile needed` for the libraries of torch's CUDA"
        cause = report.problem or f"it loaded {', '.join(loaded) or 'nothing'}"
        raise OptimizerError(
            "bnb-unverified", f"bitsandbytes {copy.release} does not work with {expected}", hint, cause
        )
    if loaded != [expected]:  # the order of the GPUs can differ from our guess; then the loader is right
        gpus = snapshot.machine.capabilities
        if fault := accept.fault(copy.folder / loaded[0], rules.of(copy.release), env.cuda, gpus):
            message = f"bitsandbytes {copy.release} loads {loaded[0]}, not {expected}"
            raise OptimizerError("bnb-unverified", message, hint, f"that file {fault.text}")
    note = "the loader picks it and it loads; not checked: running a kernel, which needs the GPU"
    if errors := report.facts["steps"]:
        cards = f"{len(errors)} GPUs" if len(errors) > 1 else "1 GPU"
        note = f"AdamW8bit matches torch's AdamW on {cards} (within {max(errors):.1%})"
    return {OPTIMIZER: note, BINARY: loaded[0]}
