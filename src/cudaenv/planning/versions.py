"""Which CUDA a command means when it names none, or only a major."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import TYPE_CHECKING

from cudaenv import events
from cudaenv.errors import UsageError
from cudaenv.model import releases
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import python
from cudaenv.probe.machine import Machine
from cudaenv.probe.snapshot import Snapshot

if TYPE_CHECKING:
    from cudaenv.project.cuda_clues import Clue


class Fit(IntEnum):
    """How well a release suits a machine, best first."""

    FULL = 0
    OLD_FOR_PTX = 1  # it runs, but the driver cannot compile its PTX
    NO_CODE = 2
    CANNOT_RUN = 3


def fit(minor: Version, machine: Machine) -> tuple[Fit, str]:
    """Return how well a release suits the machine, and the reason if not fully. An unknown machine counts as suited."""
    if not machine.runs(minor[0]):
        return Fit.CANNOT_RUN, f"needs driver {releases.major_facts(minor[0])['driver']}"
    if beyond := [gpu for gpu in machine.capabilities if not releases.compiles_for(minor, gpu)]:
        return Fit.NO_CODE, f"cannot compile for {', '.join(map(dotted, beyond))}"
    if machine.driver and machine.driver[0] < releases.facts(minor)["driver"]:
        return Fit.OLD_FOR_PTX, f"runs, but its PTX needs driver {releases.facts(minor)['driver']}"
    return Fit.FULL, ""


def candidates(version: Version, snapshot: Snapshot) -> list[Version]:
    """Return the versions to try, in order, until a channel has one.

    Each clue narrows the choice, unless it contradicts an earlier one. The machine decides among what is left.
    """
    if len(version) > 1:
        return [version]
    if snapshot.env and snapshot.env.cuda and snapshot.env.cuda[: len(version)] == version:
        return [snapshot.env.cuda]
    left: list[Version] = []
    reason = ""
    for clue in _clues(snapshot):
        fitting = [minor for minor in clue.minors if minor[: len(version)] == version and (not left or minor in left)]
        if fitting and fitting != left:
            left, reason = fitting, clue.reason
        if len(left) == 1:
            break
    if not (left or version or snapshot.machine.driver or snapshot.machine.gpus):
        message = "nothing here says which CUDA you need: no CUDA torch, no pin and no GPU"
        raise UsageError(
            "no-version", message, "name it, as in `cudaenv add 12.4`, or the machine, with --gpu and --driver"
        )
    minors = left or [minor for minor in releases.known() if minor[: len(version)] == version] or [(*version, 0)]
    if len(minors) > 1:
        minors = sorted(minors, key=lambda minor: _rank(minor, snapshot.machine), reverse=True)
    if not (left or version):
        reason = "this driver and GPU, since neither the project nor the env says which it needs"
    if reason:
        events.listener.note(f"Taking CUDA {dotted(minors[0])}, for {reason}")
    return minors


def with_neighbours(minors: list[Version]) -> list[Version]:
    """Add the other minors of the first one's major. Newer ones lead, as they serve too."""
    first = minors[0]
    others = [minor for minor in releases.known() if minor[0] == first[0] and minor not in minors]
    return [*minors, *sorted(others, key=lambda minor: (minor < first, abs(minor[1] - first[1])))]


def _rank(minor: Version, machine: Machine) -> tuple[int, Version]:
    return -fit(minor, machine)[0], minor


def _clues(snapshot: Snapshot) -> Iterator[Clue]:
    """Yield what the project and the env say of CUDA, the weightiest first."""
    from cudaenv.project import cuda_clues, pins
    from cudaenv.project.cuda_clues import Clue

    state, env = snapshot.state, snapshot.env
    listings = [] if env and env.cuda else pins.read(snapshot)
    if torch := cuda_clues.of_torch(listings):
        yield torch
    declared = cuda_clues.of_declared(listings)
    yield from (clue for clue in declared if len(clue.minors) == 1)
    held = sorted(map(numbers, state["toolkits"]), reverse=True)
    yield from (Clue([minor], "") for minor in [numbers(state["selected"]), *held] if minor)
    if env and (tensorflow := python.tensorflow_cuda(env)[0]):
        yield Clue([tensorflow], "tensorflow in the env")
    installed = cuda_clues.of_installed(snapshot)
    yield from (clue for clue in installed if len(clue.minors) == 1)
    # Of packages that disagree on the major, the one that suits the machine best wins.
    wide = [clue for clue in declared + installed if len(clue.minors) > 1]
    yield from sorted(wide, key=lambda clue: max(_rank(minor, snapshot.machine) for minor in clue.minors), reverse=True)
