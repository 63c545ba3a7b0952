"""Giving a toolkit a host compiler where the machine has none that suits, and checking that its nvcc then works."""

from __future__ import annotations

import os
from typing import NamedTuple

from cudaenv import events
from cudaenv.activation import variables
from cudaenv.conda.client import Client
from cudaenv.journal.journal import Replan
from cudaenv.journal.workspace import Workspace
from cudaenv.model import compilers
from cudaenv.model.desired import Toolkit, minor_of
from cudaenv.model.versions import numbers
from cudaenv.probe import compiler, nvcc
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import host_compiler
from cudaenv.toolkit import gcc, resolve

FAILURE = "nvcc-failure"  # a subject in the check's result


def with_compiler(snapshot: Snapshot, client: Client, toolkit: Toolkit) -> Toolkit:
    """Return the toolkit, with a GCC among its packages if its nvcc would otherwise have none."""
    if not resolve.has_nvcc(toolkit["packages"]) or host_compiler.choose(snapshot, toolkit):
        return toolkit
    return with_own_compiler(snapshot, client, toolkit)


def with_own_compiler(snapshot: Snapshot, client: Client, toolkit: Toolkit) -> Toolkit:
    """Return the toolkit with a GCC that suits any torch, and if possible is no newer than the machine's libstdc++."""
    libstdcxx = compiler.library_version(compiler.oldest_libstdcxx(snapshot.env))
    wanted = host_compiler.safest(snapshot, numbers(minor_of(toolkit))).at_most(compilers.newest_gcc_for(libstdcxx))
    held = snapshot.state["toolkits"].get(minor_of(toolkit))
    return gcc.added_to(client, toolkit, wanted, held["packages"] if held else [])


class SystemCompilerFails(Replan):
    def __init__(self, minor: str, problem: str) -> None:
        super().__init__(problem)
        self.minor = minor


class NvccCompiles(NamedTuple):
    minor: str
    may_bring: bool  # a failure takes the plan back, so that it can be made again with a brought GCC

    def run(self, work: Workspace) -> dict[str, str]:
        snapshot, toolkit = work.snapshot, work.state["toolkits"][self.minor]
        if not (work.prefix.view(self.minor) / variables.NVCC).exists():
            events.listener.warn(f"the cuda-nvcc package of {toolkit['source']} came without the program nvcc")
            return {}
        environ = variables.apply(snapshot.variables, work.prefix.path, work.prefix.view(self.minor))
        host = host_compiler.choose(snapshot, toolkit)
        if problem := host_compiler.nvcc_problem(snapshot, toolkit, environ):
            plain = {name: value for name, value in environ.items() if name not in nvcc.OVERRIDES}
            is_users_doing = plain != environ and not host_compiler.nvcc_problem(snapshot, toolkit, plain)
            if is_users_doing:
                names = " and ".join(name for name in nvcc.OVERRIDES if name in environ)
                return {FAILURE: f"{problem} (it compiles without your {names})"}
            if self.may_bring and not host_compiler.brought(toolkit):
                raise SystemCompilerFails(self.minor, problem)
            return {FAILURE: problem}
        for sentence in host_compiler.unsuitable_choices(snapshot, numbers(self.minor), snapshot.variables).values():
            events.listener.warn(f"{sentence}; unset it to get one that does")
        if host is None:
            needed = host_compiler.allowed(snapshot, numbers(self.minor))
            events.listener.warn(f"CUDA builds here need {needed}, and there is none; `cudaenv add` brings one")
        if (env := snapshot.env) and env.cuda and not os.path.exists(env.include / "Python.h"):
            events.listener.warn(
                f"compiling an extension needs {env.include}/Python.h; install your system's python3-dev package"
            )
        is_named = any(name in environ for name in nvcc.OVERRIDES)
        return {"nvcc": "nvcc compiles and links" + (f", with GCC {host.major}" if host and not is_named else "")}
