"""Which CUDA a command means when it names none, or only a major."""

from __future__ import annotations

from pathlib import Path

from cudaenv.errors import UsageError
from cudaenv.model import releases
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.probe import python
from cudaenv.probe.machine import Machine
from cudaenv.probe.python import Env
from cudaenv.project import trainers

NUMBERED_LIKE_CUDA = ("nvidia-cuda-runtime", "nvidia-cuda-nvrtc")


def drawback(minor: Version, machine: Machine) -> str:
    """Why this release does not fully suit the machine; "" if it does, or nothing is known of the machine."""
    if not machine.runs(minor[0]):
        return f"needs driver {releases.major_facts(minor[0])['driver']}"
    if beyond := [gpu for gpu in machine.capabilities if not releases.compiles_for(minor, gpu)]:
        return f"cannot compile for {', '.join(map(dotted, beyond))}"
    if machine.driver and machine.driver[0] < releases.facts(minor)["driver"]:
        return f"runs, but its PTX needs driver {releases.facts(minor)['driver']}"
    return ""


def _best_first(minors: list[Version], machine: Machine) -> list[Version]:
    def rank(minor: Version) -> int:
        text = drawback(minor, machine)
        return 0 if not text else 1 if text.startswith("runs") else 2 if text.startswith("cannot") else 3

    return sorted(minors, key=lambda minor: (-rank(minor), minor), reverse=True)


def candidates(version: Version, prefix: Prefix, state: State, env: Env | None, machine: Machine) -> list[Version]:
    """The versions to try, in order, until a channel has one."""
    if len(version) > 1:
        return [version]
    current = numbers(prefix.current() or "")
    held = sorted(map(numbers, state["toolkits"]), reverse=True)
    torch, tensorflow = (env.cuda, python.tensorflow_cuda(env)[0]) if env else ((), ())
    pinned = () if torch else trainers.cuda_pin(Path.cwd())
    installed = env.distributions.items() if env else []
    wheels = [numbers(wheel.version)[:2] for name, wheel in installed if name.startswith(NUMBERED_LIKE_CUDA)]
    for implied in filter(None, [torch, pinned, current, *held, tensorflow, *wheels]):
        if implied[: len(version)] == version:
            return [implied]
    if not (version or machine.driver or machine.gpus):
        message = "nothing here says which CUDA you need: no CUDA torch, no pin and no GPU"
        raise UsageError(
            "no-version", message, "name it, as in `cudaenv add 12.4`, or the machine, with --gpu and --driver"
        )
    minors = [minor for minor in releases.known() if minor[: len(version)] == version]
    return _best_first(minors, machine) or [(*version, 0)]
