"""`add`, and with it `optimizer` and `doctor --fix`, which are the same plan with less to install."""

from __future__ import annotations

from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.manage.apply import Change, Outcome, carry_out
from cudaenv.manage.context import Context, Flags, named_target, opened
from cudaenv.manage.wanted import Options, toolkit_for
from cudaenv.model import releases
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import dotted, numbers
from cudaenv.optimizer import repair
from cudaenv.project import manifest, tracking, trainers


def add(prefix: Prefix, options: Options, flags: Flags) -> Outcome:
    if options.version:
        releases.check_exists(options.version)
    with opened(prefix, flags) as context:
        return add_to(context, options, flags)


def add_to(context: Context, options: Options, flags: Flags) -> Outcome:
    prefix, state = context.prefix, context.state
    if options.least == "optimizer" and (why := repair.why_skipped(context.env)):
        raise CudaenvError("cpu-torch", f"bitsandbytes needs a CUDA torch, and {why}", "install one in this env first")
    given = named_target(flags)
    path = tracking.manifest_for(prefix)
    project = manifest.read(path) if path else None
    wish = options.optimizer
    if project and not options.least:
        wish = wish if project.wishes.get("optimizer", True) else None
        if project.current and not (options.version or options.for_build):
            options = options._replace(version=project.toolkits[project.current].version)
    if wish and wish.release:
        given["release"] = wish.release
    if (
        not options.for_build
        and (wish or not options.least)
        and (wish is None) == state["wishes"].get("optimizer", True)
    ):
        given["optimizer"] = wish is not None
    if wish and not repair.why_skipped(context.env):
        earlier = (project.wishes if project else state["wishes"]).get("release")
        wish = wish._replace(pin=f"=={earlier}" if earlier else trainers.optimizer_pin(Path.cwd()))
    toolkit = toolkit_for(context, options._replace(optimizer=wish), project)
    minor = dotted(numbers(toolkit["requested"])[:2])
    select = (prefix.current() if options.for_build else None) or minor
    change = Change(
        {**state["toolkits"], minor: toolkit}, select, state["wishes"] | given, wish, [minor], options.judge
    )
    outcome = carry_out(context, change)
    if not flags.dry_run:
        if outcome["optimizer"]["error"] and given.pop("release", None):
            del state["wishes"]["release"]
            prefix.write(state)
        tracking.record(prefix, state, [minor], wishes=given)
    return outcome
