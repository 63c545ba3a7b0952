"""What a change to a prefix starts from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from cudaenv.conda.client import Client
from cudaenv.manage import session
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State, Wishes
from cudaenv.probe import machine, python
from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env


class Flags(NamedTuple):
    gpu: str = ""
    driver: str = ""
    offline: bool = False
    dry_run: bool = False


class Context(NamedTuple):
    prefix: Prefix
    state: State
    env: Env | None
    machine: Machine
    client: Client
    dry_run: bool


@contextmanager
def opened(prefix: Prefix, flags: Flags) -> Iterator[Context]:
    """Everything that a change needs to know. The prefix is locked, except for a dry run."""
    prefix.check_writable()
    holding = nullcontext(prefix.read()) if flags.dry_run else session.changing(prefix)
    with holding as state, Client(flags.offline) as client:
        target = machine.target(flags.gpu, flags.driver, state["wishes"])
        yield Context(prefix, state, python.inspect(prefix), target, client, flags.dry_run)


def named_target(flags: Flags) -> Wishes:
    wishes = Wishes()
    if flags.gpu:
        wishes["gpu"] = flags.gpu
    if flags.driver:
        wishes["driver"] = flags.driver
    return wishes
