"""Checking that activation has broken nothing that worked."""

from __future__ import annotations

import os

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.optimizer.repair import Job, check_request
from cudaenv.probe import consumers, copies
from cudaenv.probe.python import Env


def no_harm(prefix: Prefix, env: Env, job: Job | None) -> list[str]:
    """Return what was checked. A consumer that fails is asked again without activation, to learn whose fault it is."""
    after = variables.apply(os.environ, prefix.path, prefix.view(prefix.find()))
    checks = []

    def judge(name: str, problem: str, **request: object) -> bool:
        if problem and not consumers.ask(env, variables.undo(os.environ), **request).problem:
            hint = "nothing was changed; try `--profile needed`, and please report this with `cudaenv doctor --report`"
            raise CudaenvError("would-break", f"{name} works without this toolkit and fails with it", hint, problem)
        return not problem

    def check(name: str, success: str, problem: str, **request: object) -> None:
        if judge(name, problem, **request):
            checks.append(success)
        else:
            events.listener.warn(f"{name} fails with and without cudaenv ({problem}); run `cudaenv doctor`")

    report = job.report if job else None
    if env.torch:
        with events.listener.step("Checking torch"):
            problem = "" if report and "torch" in report.facts else consumers.ask(env, after).problem
            check("torch", f"torch {env.torch.version} imports", problem)
    if job and report and "torch" in report.facts:
        request = check_request(env, job.machine)
        judge("bitsandbytes", report.problem and consumers.ask(env, after, **request).problem, **request)
    if cudnn := copies.in_env(prefix, env).get("libcudnn.so.8"):
        with events.listener.step("Checking cuDNN"):
            problem = consumers.ask(env, after, cudnn=str(cudnn)).problem
            if "libcuda.so" not in problem:  # some releases need the driver for this, and it may be on another machine
                check("cuDNN 8", "cuDNN 8 loads its convolution library", problem, cudnn=str(cudnn))
    return checks
