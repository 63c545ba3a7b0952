"""Which CUDA a command means when it names none, or only a major."""

from __future__ import annotations

from enum import IntEnum

from cudaenv.errors import UsageError
from cudaenv.model import releases
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import python
from cudaenv.probe.machine import Machine
from cudaenv.probe.snapshot import Snapshot
from cudaenv.project import trainers

NUMBERED_LIKE_CUDA = ("nvidia-cuda-runtime", "nvidia-cuda-nvrtc")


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
    """Return the versions to try, in order, until a channel has one."""
    if len(version) > 1:
        return [version]
    state, env = snapshot.state, snapshot.env
    current = numbers(state["selected"])
    held = sorted(map(numbers, state["toolkits"]), reverse=True)
    torch, tensorflow = (env.cuda, python.tensorflow_cuda(env)[0]) if env else ((), ())
    pinned = () if torch else trainers.cuda_pin(snapshot.folder)
    installed = env.distributions.items() if env else []
    wheels = [numbers(wheel.version)[:2] for name, wheel in installed if name.startswith(NUMBERED_LIKE_CUDA)]
    for implied in filter(None, [torch, pinned, current, *held, tensorflow, *wheels]):
        if implied[: len(version)] == version:
            return [implied]
    machine = snapshot.machine
    if not (version or machine.driver or machine.gpus):
        message = "nothing here says which CUDA you need: no CUDA torch, no pin and no GPU"
        raise UsageError(
            "no-version", message, "name it, as in `cudaenv add 12.4`, or the machine, with --gpu and --driver"
        )
    minors = [minor for minor in releases.known() if minor[: len(version)] == version]
    return sorted(minors, key=lambda minor: (-fit(minor, machine)[0], minor), reverse=True) or [(*version, 0)]
