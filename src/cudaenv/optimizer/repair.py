"""Carrying out the optimizer's plan: install, place, verify with the real loader, else undo."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

from cudaenv import events
from cudaenv.activation import variables, wiring
from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import dotted
from cudaenv.optimizer import accept, distributions, package, place, plan, rules, wheels
from cudaenv.optimizer.package import NAME, Copy
from cudaenv.probe import consumers, python
from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env
from cudaenv.system import files


class Wish(NamedTuple):
    release: str = ""  # replaces whatever is installed
    pin: str = ""  # a version specifier, for when nothing is
    binary: Path | None = None


class Result(TypedDict):
    status: str  # skipped, planned, ready, repaired or failed
    release: str
    binary: str
    steps: list[str]
    notes: list[str]
    error: dict[str, str] | None


class NotFetched(Exception):
    """The plan depends on a wheel that is not in the cache."""


def result(status: str, *notes: str, error: CudaenvError | None = None) -> Result:
    return Result(
        status=status, release="", binary="", steps=[], notes=list(notes), error=error.as_dict() if error else None
    )


def why_skipped(env: Env | None) -> str:
    if env is None:
        return "the prefix has no Python"
    if env.torch is None:
        return "the env has no torch"
    return "" if env.cuda else f"torch {env.torch.version} is not a CUDA build"


def release_for(env: Env, machine: Machine, wish: Wish) -> str:
    copy = package.find(env)
    return wish.release or (copy.release if copy else plan.choose_release(env, machine.capabilities, wish.pin))


def check_request(env: Env, machine: Machine) -> dict[str, object]:
    """What to ask `consumers` for a check of bitsandbytes."""
    gpus = [gpu.capability for gpu in machine.gpus] or rules.ANY_GPUS[:1]
    return {"optimizer": str(env.packages.get(NAME, "")), "gpus": gpus, "described": machine.described}


class Job:
    """One run of the optimizer on one prefix."""

    def __init__(self, prefix: Prefix, state: State, env: Env, machine: Machine, wish: Wish, offline: bool) -> None:
        self.prefix, self.state, self.env = prefix, state, env
        self.machine, self.wish, self.offline = machine, wish, offline
        self.outcome = result("ready")
        self.report: consumers.Report | None = None

    def preview(self) -> Result:
        """What `run` would do, with no change and no download."""
        try:
            release, replace, imports = self._decide()
            copy = package.at(wheels.cached(release) / NAME) if replace and wheels.cached(release).is_dir() else None
            copy = copy if replace else package.find(self.env)
            if copy:
                placements = self._binaries(copy, fetch=False).placements
                if not replace and not imports and place.is_done(self.prefix, self.state, copy, placements):
                    return self.outcome
                self.outcome["steps"] += [f"place {name}" for name in placements]
        except NotFetched:
            self.outcome["steps"].append(f"take the binary from the wheel of bitsandbytes {self.outcome['release']}")
        except CudaenvError as error:
            return {**self.outcome, "status": "failed", "error": error.as_dict()}
        return {**self.outcome, "status": "planned"}

    def run(self) -> Result:
        try:
            self._run()
        except CudaenvError as error:
            self._rewire()
            return {**self.outcome, "status": "failed", "steps": [], "notes": [], "error": error.as_dict()}
        return {**self.outcome, "status": "repaired" if self.outcome["steps"] else "ready"}

    def _decide(self) -> tuple[str, bool, list[str]]:
        """The release, whether it has to be installed, and which of its imports do."""
        env, copy = self.env, package.find(self.env)
        release = self.outcome["release"] = release_for(env, self.machine, self.wish)
        if why := rules.unfit(release, env, self.machine.capabilities):
            raise plan.impossible(
                env, self.machine.capabilities, f"bitsandbytes {release} cannot work here", why, plan.code_for(why)
            )
        replace = copy is None or rules.parse_release(copy.release) != rules.parse_release(release)
        if replace and copy:
            distributions.check_replaceable(env, copy)
        imports = distributions.lacking(env, release)
        self.outcome["steps"] += [f"install {name}" for name in [f"{NAME} {release}"] * replace + imports]
        return release, replace, imports

    def _given(self, copy: Copy) -> Path:
        return package.store(self.prefix) / "given" / f"{copy.release}.so"

    def _binaries(self, copy: Copy, fetch: bool = True) -> plan.Binaries:
        def wheel() -> Path:
            if not fetch and not wheels.cached(copy.release).is_dir():
                raise NotFetched
            try:
                return wheels.fetch(self.env, copy.release, self.offline)
            except CudaenvError as error:
                message = f"{copy.folder} has no fitting binary, and no wheel of {copy.release} could be had"
                hint = "compile it with `cudaenv build`, or remove that copy and run `cudaenv optimizer`"
                raise CudaenvError("bnb-source-shadow", message, hint, error.cause) from None

        gpus = [gpu.capability for gpu in self.machine.gpus]
        given = self.wish.binary
        earlier = self._given(copy)
        if not given and earlier.exists() and not accept.fault(earlier, rules.of(copy.release), self.env.cuda, gpus):
            given = earlier
        present = package.own_binaries(self.prefix, copy, self.state["repair"])
        found = plan.binaries(plan.Target(self.env, gpus, os.environ), copy, present, given, wheel)
        self.outcome["binary"], self.outcome["notes"] = found.opened, found.notes
        return found

    def _rewire(self) -> None:
        self.env = python.inspect(self.prefix) or self.env
        wiring.wire(self.prefix, self.state, self.env)

    def _run(self) -> None:
        prefix, state = self.prefix, self.state
        release, replace, imports = self._decide()
        with ExitStack() as stack:

            def on_failure(action: Callable[[], None]) -> None:
                stack.push(lambda failed, *_: action() if failed else None)

            if before := package.find(self.env):
                earlier = place.set_aside(package.store(prefix) / "earlier", place.placed(prefix, state, before))
                stack.callback(files.remove, package.store(prefix) / "earlier")
                on_failure(partial(place.apply, prefix, state, before, earlier))
            if replace:
                place.undo(prefix, state)
                specs = ["--no-deps", "--only-binary=:all:", f"{NAME}=={release}"]
                stack.enter_context(distributions.trial(prefix, state, self.env, [NAME], specs, self.offline))
                on_failure(partial(place.undo, prefix, state))
                self.env = python.inspect(prefix) or self.env
            copy = package.find(self.env)
            assert copy
            found = self._binaries(copy)
            if imports:
                specs = distributions.import_specs(self.env, imports)
                stack.enter_context(distributions.trial(prefix, state, self.env, imports, specs, self.offline))
            if not place.is_done(prefix, state, copy, found.placements):
                place.apply(prefix, state, copy, found.placements)
                self.outcome["steps"] += [f"place {name}" for name in found.placements]
            self._rewire()
            self._verify(copy, found.opened)
        if self.wish.binary:
            files.link_or_copy(self.wish.binary, self._given(copy))

    def _verify(self, copy: Copy, opened: str) -> None:
        environ = variables.apply(os.environ, self.prefix.path, self.prefix.view(self.prefix.find()))
        with events.listener.step("Checking bitsandbytes"):
            self.report = facts, problem = consumers.ask(self.env, environ, **check_request(self.env, self.machine))
        loaded = [os.path.basename(path) for path in facts.get("binary", [])]
        if problem or not loaded or "_cuda" not in loaded[0]:
            hint = "run `cudaenv doctor` for the cause"
            if "cannot open shared object" in problem and ".so." in problem:
                hint = f"run `cudaenv add {dotted(self.env.cuda)} --profile needed` for the libraries of torch's CUDA"
            message = f"bitsandbytes {copy.release} does not work with {opened}"
            raise CudaenvError(
                "bnb-unverified", message, hint, problem or f"it loaded {', '.join(loaded) or 'nothing'}"
            )
        if loaded != [opened]:  # the order of the GPUs can differ from our guess; then the loader is right
            if why := accept.fault(
                copy.folder / loaded[0], rules.of(copy.release), self.env.cuda, self.machine.capabilities
            ):
                message = f"bitsandbytes {copy.release} loads {loaded[0]}, not {opened}"
                raise CudaenvError(
                    "bnb-unverified", message, "run `cudaenv doctor` for the cause", f"that file {why.text}"
                )
            self.outcome["binary"] = loaded[0]
        steps = facts["steps"]
        self.outcome["notes"].append(
            f"AdamW8bit matches torch's AdamW on {len(steps)} GPU{'s' * (len(steps) > 1)} (within {max(steps):.1%})"
            if steps
            else "the loader picks it and it loads; not checked: running a kernel, which needs the GPU"
        )
