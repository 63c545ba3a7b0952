"""`build`: supply the toolkit, build, and install what was made."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypedDict

from cudaenv.build import approvals, making, source, systems
from cudaenv.errors import CudaenvError, UsageError
from cudaenv.inside import startup
from cudaenv.manage import add, choose, session
from cudaenv.manage.apply import Outcome
from cudaenv.manage.context import Context, Flags, named_target, opened
from cudaenv.manage.wanted import Options, check_targets
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import Build
from cudaenv.model.versions import dotted, numbers
from cudaenv.optimizer import distributions, package, repair
from cudaenv.probe import python
from cudaenv.project import tracking
from cudaenv.system import cache_entries, files
from cudaenv.system.secrets import redact
from cudaenv.toolkit import resolve


class Built(TypedDict):
    source: str
    system: str
    cuda: str
    gpus: list[str]
    dry_run: bool
    cached: bool
    changed: bool
    wheels: list[str]
    libraries: list[str]
    toolkit: Outcome | None
    optimizer: repair.Result | None


def build(
    prefix: Prefix, wanted: Build, channel: str, flags: Flags, rebuild: bool = False, remember: bool = True
) -> Built:
    tracking.manifest_for(prefix)
    with opened(prefix, flags) as context:
        _, state, env, machine, client, _ = context
        origin = source.identify(wanted["source"], client.settings.offline)
        if not machine.gpus:
            raise UsageError("no-gpu-here", "there is no GPU here to build for", "name the target's, as in --gpu 8.6")
        system = wanted["system"] or "its own build system"
        if origin.kind == "folder":  # a wrong folder is found before a toolkit is downloaded
            system = systems.choose(Path(origin.place), wanted["system"], env)
        minor, added = _toolkit(context, channel, flags)
        built = Built(
            source=origin.name,
            system=system,
            cuda=minor,
            gpus=list(map(dotted, machine.capabilities)),
            dry_run=flags.dry_run,
            cached=False,
            changed=added is not None,
            wheels=[],
            libraries=[],
            toolkit=added,
            optimizer=None,
        )
        if flags.dry_run:
            return built
        aim = systems.Aim(numbers(minor), prefix.view(minor), machine.capabilities)
        with cache_entries.in_use():
            made = making.make(prefix, env, client, state["toolkits"][minor], wanted, origin, aim, rebuild)
            built["system"], built["cached"] = made.system, made.cached
            _install(context, made.results, built)
        if remember and not (built["optimizer"] and built["optimizer"]["error"]):
            wanted = _remember(context, wanted, origin, flags)
        approvals.give(wanted)
    return built


def _toolkit(context: Context, channel: str, flags: Flags) -> tuple[str, Outcome | None]:
    """The minor to build with, and what had to be added for it."""
    prefix, state, env, machine, _, _ = context
    version = choose.candidates((), prefix, state, env, machine)[0]
    held = state["toolkits"].get(dotted(version))
    if (
        held
        and resolve.has_nvcc(held["packages"])
        and prefix.view(dotted(version)).is_dir()
        and not resolve.lacks_compiler(held)
    ):
        check_targets(held, machine, must=True)
        return dotted(version), None
    added = add.add_to(context, Options(channel=channel, for_build=True), flags)
    return added["cuda"], added


def _install(context: Context, results: list[Path], built: Built) -> None:
    prefix, state, env, machine, client, _ = context
    binaries = [path for path in results if path.name.startswith("libbitsandbytes_cuda")]
    wheels = {python.canonical(path.name.split("-")[0]): path for path in results if path.suffix == ".whl"}
    if (wheels and env is None) or (binaries and repair.why_skipped(env)):
        message = f"the build made {results[0].name}, but {repair.why_skipped(env)}"
        raise CudaenvError("no-python", message, "name the env that it is for with --prefix")
    session.begin(prefix, prefix.current() or "")
    for name, wheel in wheels.items():
        assert env
        kept = prefix.root / "built" / wheel.name
        installed = env.distributions.get(name)
        if not (installed and state["wheels"].get(name) == installed.version and startup.same(str(kept), str(wheel))):
            with distributions.trial(prefix, state, env, [name], ["--no-deps", "--force-reinstall", str(wheel)], True):
                files.link_or_copy(wheel, kept)
            built["changed"] = True
        built["wheels"].append(wheel.name)
    for path in results:
        if path not in (*binaries, *wheels.values()):
            target = prefix.root / "built" / built["source"] / path.name
            built["changed"] |= not startup.same(str(target), str(path))
            files.link_or_copy(path, target)
            built["libraries"].append(str(target))
    if (binaries or package.NAME in wheels) and (env := python.inspect(prefix)) and env.cuda:
        wish = repair.Wish(binary=binaries[0] if binaries else None)
        built["optimizer"] = repair.Job(prefix, state, env, machine, wish, client.settings.offline).run()
    session.finish(prefix, state)


def _remember(context: Context, wanted: Build, origin: source.Source, flags: Flags) -> Build:
    """Record the build with the prefix's request. Return it as a later `sync` in this folder will read it."""
    prefix, state = context.prefix, context.state
    if origin.kind == "git":
        stored = portable = wanted | {"source": redact(wanted["source"])}
    else:
        stored, portable = wanted | {"source": origin.place}, wanted | {"source": os.path.relpath(origin.place)}
    others = [other for other in state["wishes"].get("builds", []) if other["source"] != stored["source"]]
    state["wishes"] |= named_target(flags)
    state["wishes"]["builds"] = [*others, stored]
    prefix.write(state)
    tracking.record(prefix, state, wishes=named_target(flags) | {"builds": [portable]})
    approvals.give(stored)
    return portable
