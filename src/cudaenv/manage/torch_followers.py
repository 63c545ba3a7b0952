"""What follows a new torch: the selected toolkit, bitsandbytes, and the remembered builds."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from cudaenv import events
from cudaenv.build import approvals
from cudaenv.conda.client import Client
from cudaenv.errors import CudaenvError
from cudaenv.journal.journal import Journal
from cudaenv.manage import add, build
from cudaenv.model.desired import Toolkit, minor_of, unresolved
from cudaenv.model.versions import dotted, numbers
from cudaenv.optimizer import package, rules, wheels
from cudaenv.planning import compilers, optimizer, requests
from cudaenv.planning.checks import TorchWorks
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project.locate import MANIFEST
from cudaenv.system.secrets import hide
from cudaenv.toolkit import install, resolve


class Followers(NamedTuple):
    given: Toolkit | None  # the options for the new torch's toolkit; None if the selection stays
    toolkit: Toolkit | None  # what they resolve to, unless that depends on the new wheels
    release: str  # the bitsandbytes that will serve; empty to leave it alone
    moves_optimizer: bool


class Followed(NamedTuple):
    actions: list[str]
    removals: list[str]
    checks: list[str]
    download_bytes: int
    optimizer: str  # the release that bitsandbytes moved to; empty if it did not


def plan(before: Snapshot, future: Snapshot, client: Client, channel: str) -> Followers:
    assert before.env and future.env
    held, given, toolkit = before.state["toolkits"].get(before.state["selected"]), None, None
    # One of another major than the old torch's was selected for something else.
    follows = held and before.env.cuda[:1] in ((), numbers(minor_of(held))[:1])
    if held and follows and minor_of(held) != dotted(future.env.cuda):
        given = unresolved(future.env.cuda[:1], held["profile"], held["extras"], channel or held["channel"])
        if held["profile"] != "needed":
            toolkit = requests.for_add(future, client, given, add.project_defaults(future), [])
            toolkit = (
                compilers.with_compiler(future, client, toolkit) if resolve.has_nvcc(toolkit["packages"]) else toolkit
            )
    copy = package.find(before.env) if before.state["optimizer"] else None
    release = _nearest_release(future, copy.release) if copy else ""
    return Followers(given, toolkit, release, bool(copy and release not in ("", copy.release)))


def _nearest_release(future: Snapshot, present: str) -> str:
    env, gpus = future.env, future.machine.capabilities
    assert env
    if not rules.import_fault(present, env, gpus) and rules.serves(present, env.cuda, gpus):
        return present
    suitable = rules.suitable(env, gpus)
    later = [release for release in suitable if rules.parse_release(release) > rules.parse_release(present)]
    if not suitable:
        events.listener.warn(
            "no release of bitsandbytes can serve the new torch; compile its source with `cudaenv build`"
        )
    return (later or suitable[::-1] or [""])[0]


def fetch(future: Snapshot, client: Client, followers: Followers) -> None:
    """Fill the cache, so that the env is not touched before all has arrived."""
    assert future.env
    if followers.toolkit and followers.toolkit["packages"]:
        install.fill_in_hashes(client, future.prefix, followers.toolkit["packages"])
    if followers.moves_optimizer:
        wheels.fetch(future.env, followers.release, client.settings.offline)


def apply(
    journal: Journal, snapshot: Snapshot, client: Client, channel: str, followers: Followers, check: TorchWorks
) -> Followed:
    """Give the new torch its toolkit, or at least its links, and a bitsandbytes that works."""
    exact = followers.release if followers.moves_optimizer else ""
    project = add.project_defaults(snapshot)
    # A dry run cannot see the libraries that the new wheels will bring.
    sonames = optimizer.sonames(snapshot, exact) if followers.release and not journal.dry_run else []
    if followers.given:
        toolkit = followers.toolkit or requests.for_add(snapshot, client, followers.given, project, sonames)
    else:
        assert snapshot.env
        if (
            project
            and not snapshot.state["selected"]
            and numbers(project.desired["selected"])[:1] not in ((), snapshot.env.cuda[:1])
        ):
            cuda = dotted(snapshot.env.cuda)
            events.listener.warn(
                f"{MANIFEST} asked for CUDA {project.desired['selected']}, and the new torch needs {cuda}"
            )
            project = None
        toolkit = requests.smallest(snapshot, client, channel, project, sonames, 0)
    settings = add.named_target(snapshot) | ({"release": exact} if exact and snapshot.state["release"] else {})
    plan_optimizer = partial(optimizer.plan, snapshot, client, exact) if followers.release else None
    done = add.select(journal, snapshot, client, toolkit, settings, not followers.given, plan_optimizer, True, check)
    if error := done["optimizer"]["error"]:
        hint = f"nothing was changed; {error['hint']}, or uninstall bitsandbytes"
        raise CudaenvError(error["code"], error["message"], hint, error["cause"])
    if done["nvcc_problem"]:
        events.listener.warn(f"nvcc cannot compile a small program: {done['nvcc_problem']}")
    result = done["optimizer"]
    checks = done["checks"]
    if result["binary"] and not journal.dry_run:
        checks.append(f"bitsandbytes {result['release']} loads {result['binary']}")
    return Followed(done["actions"], done["removals"], checks, done["download_bytes"], exact)


def rebuild(journal: Journal, snapshot: Snapshot, client: Client) -> list[str]:
    """Make the remembered builds again. Return what was done."""
    done = []
    for wanted in snapshot.state["builds"]:
        source = hide(wanted["source"])
        if not approvals.given(snapshot, wanted):
            events.listener.warn(
                f"the build of {source} was never approved here; `cudaenv sync` asks, and makes it again"
            )
            continue
        if not journal.dry_run:
            build.build(journal, snapshot.renewed(), client, wanted, remember=False)
        done.append(f"build {source} for the new torch")
    return done
