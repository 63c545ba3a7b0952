"""From a command's options to the toolkit that the prefix should hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.manage import choose, needed
from cudaenv.manage.apply import check_driver
from cudaenv.manage.context import Context
from cudaenv.model import releases
from cudaenv.model.state import Toolkit
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.model.wants import Request, parse_extras
from cudaenv.optimizer import repair
from cudaenv.probe import machine
from cudaenv.project.manifest import Manifest
from cudaenv.toolkit import resolve


class Options(NamedTuple):
    version: Version = ()
    profile: str = ""  # by default the installed one, else dev
    extras: tuple[str, ...] = ()
    channel: str = ""
    optimizer: repair.Wish | None = None
    least: str = ""  # keep the toolkit there is, and add no packages ("links"), or what the "optimizer" or "env" lacks
    for_build: bool = False  # nvcc is a must, and the selection stays
    judge: Callable[[], None] | None = None


def toolkit_for(context: Context, options: Options, project: Manifest | None) -> Toolkit:
    prefix, state, env, target, client, _ = context
    versions = choose.candidates(options.version, prefix, state, env, target)
    if options.least and prefix.current() in state["toolkits"]:
        versions = [numbers(prefix.find())]
    for version in versions:
        request = _request(context, options, version, project)
        held = state["toolkits"].get(request.minor)
        if held and request.is_met_by(held) and (options.least or not resolve.lacks_compiler(held)):
            return _checked(held, options, target, announce=False)
        if request.profile == "needed" and not (request.needed or request.extras):
            return resolve.resolve(client, request)  # no packages
        releases.check_exists(version)
        check_driver(target, version[0])
        client.warm_up()
        try:
            with events.listener.step(f"Resolving CUDA {dotted(version)}"):
                toolkit = resolve.resolve(client, request)
            return _checked(toolkit, options, target, announce=True)
        except CudaenvError as error:
            if error.code != "unavailable" or version == versions[-1]:
                raise
            events.listener.note(f"{error.message}; trying an older release")
    raise AssertionError("there is always a candidate")


def _request(context: Context, options: Options, version: Version, project: Manifest | None) -> Request:
    """The options. What they leave open comes from the prefix's toolkit of that minor, else from the project's file."""
    prefix, state, env, target, _, _ = context
    base = Request(version, "needed" if options.least else "dev")
    if held := state["toolkits"].get(base.minor):
        profile = "dev" if held["profile"] == "needed" and not options.least else held["profile"]
        base = Request(
            numbers(held["requested"]), profile, tuple(held["extras"]), held["channel"], tuple(held["needed"])
        )
    elif project:
        listed = project.toolkits.get(base.minor, project.defaults._replace(version=version))
        base = base._replace(channel=listed.channel) if options.least else listed
    request = Request(
        base.version if len(version) == 2 else version,
        options.profile or ("dev" if options.for_build and base.profile != "full" else base.profile),
        parse_extras([*base.extras, *options.extras]),
        options.channel or base.channel,
        () if options.profile else base.needed,
    )
    if env and options.least != "links" and (options.least or request.profile == "needed"):
        same_major = env.cuda[:1] == version[:1]
        sonames = needed.for_optimizer(env, target, options.optimizer) if same_major else []
        sonames += needed.for_env(env, version[0]) if options.least != "optimizer" else []
        specs = needed.packages(prefix, env, sonames, version[0])
        named = {extra.partition("=")[0] for extra in request.extras}
        if held and held["profile"] == request.profile != "needed":
            named |= {package["name"] for package in held["packages"]}
            specs = set(filter(resolve.is_extra, specs)) if "cudatoolkit" in named else specs
        specs = {spec for spec in specs if spec.partition("=")[0] not in named}
        request = request._replace(needed=tuple(sorted({*request.needed, *specs})))
    return request


def _checked(toolkit: Toolkit, options: Options, target: machine.Machine, announce: bool) -> Toolkit:
    minor = numbers(toolkit["version"])[:2]
    if not resolve.has_nvcc(toolkit["packages"]):
        message = f"{toolkit['source']} has CUDA {dotted(minor)} as libraries only: there is no nvcc"
        if options.for_build:
            raise CudaenvError("nvcc-missing", message, "use --channel nvidia, or a torch for CUDA 12 or newer")
        if announce and toolkit["profile"] in ("dev", "full"):
            events.listener.warn(f"{message}. NVIDIA's label has one (--channel nvidia)")
    check_targets(toolkit, target, must=options.for_build)
    return toolkit


def check_targets(toolkit: Toolkit, target: machine.Machine, must: bool) -> None:
    minor = numbers(toolkit["version"])[:2]
    for gpu in target.capabilities if toolkit["packages"] else ():
        if not releases.compiles_for(minor, gpu):
            message = f"CUDA {dotted(minor)} cannot compile for compute capability {dotted(gpu)}"
            if must:
                raise CudaenvError(
                    "no-kernel-image", message, f"use {releases.describe_span(gpu)}, with a torch to match"
                )
            events.listener.warn(f"{message}; that takes {releases.describe_span(gpu)}")
