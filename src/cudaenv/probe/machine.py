"""The machine to prepare for: this one, or the one that `--gpu` and `--driver` describe."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from cudaenv.errors import UsageError
from cudaenv.model import releases
from cudaenv.model.gpus import Gpu, parse
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, numbers
from cudaenv.probe import loader
from cudaenv.system import process

TIMEOUT = 15


class Machine(NamedTuple):
    driver: Version  # empty if unknown
    gpus: tuple[Gpu, ...]
    problem: str = ""  # why the driver did not answer, or not for every GPU
    hidden: int = 0  # GPUs that CUDA_VISIBLE_DEVICES leaves out
    described: bool = False  # the GPUs come from --gpu

    @property
    def capabilities(self) -> list[Version]:
        return sorted({gpu.capability for gpu in self.gpus})

    def titles(self, capabilities: Sequence[Version]) -> str:
        """Return the cards of these capabilities as messages name them."""
        return ", ".join(dict.fromkeys(gpu.title for gpu in self.gpus if gpu.capability in capabilities))

    @property
    def cards_newer_than_driver(self) -> list[Version]:
        """The capabilities that came out after the driver, which therefore does not know them."""
        return [gpu for gpu in self.capabilities if self.driver and self.driver[0] < releases.first_driver(gpu)]

    def runs(self, major: int) -> bool:
        """Return whether programs of this CUDA major run here, counting a forward-compatibility libcuda."""
        if not self.driver or releases.driver_runs(self.driver, major):
            return True
        return releases.driver_runs(compatibility_driver(), major)


def compatibility_driver() -> Version:
    """Return the version of the forward-compatibility libcuda that the loader would take, or else (0,)."""
    found = os.path.realpath(path) if (path := loader.system_library(PLATFORM.driver_library)) else ""
    version = numbers(found.rpartition(".so.")[2])
    return version if "compat" in found and len(version) > 1 else (0,)


def target(gpu: str, driver: str, stored: tuple[str, str] = ("", "")) -> Machine:
    """Return the machine that --gpu and --driver describe, else this one. Use the `stored` pair if it has no GPU."""
    if any(stored) and not (gpu or detect().gpus):
        gpu, driver = stored[0], driver or stored[1]
    if driver and not re.fullmatch(r"[0-9]{3}(\.[0-9]+){0,2}", driver.strip()):
        raise UsageError(
            "bad-driver", f"{driver!r} is not a driver version", "write it as nvidia-smi shows it: 535.104.05 or 535"
        )
    if gpu:  # another machine, so this one's driver says nothing about it
        return Machine(numbers(driver.strip()), parse(gpu), described=True)
    return detect()._replace(driver=numbers(driver.strip())) if driver else detect()


@cache
def detect() -> Machine:
    if not loader.system_library(PLATFORM.nvml_library):
        return Machine((), ())
    search = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), PLATFORM.wsl_folder]))
    command = process.own_script_command("probe/nvml.py")
    result = process.run(command, {**os.environ, "LD_LIBRARY_PATH": search}, TIMEOUT)
    if result.returncode:
        return Machine((), (), process.output_tail(result))
    answer = json.loads(result.stdout)
    present = [Gpu(name, (major, minor), uuid) for name, (major, minor), uuid in answer["gpus"]]
    shown = visible(present, os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("CUDA_DEVICE_ORDER", ""))
    return Machine(numbers(answer["driver"]), tuple(shown), answer["problem"], hidden=len(present) - len(shown))


def visible(gpus: list[Gpu], selection: str | None, order: str) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES. As in CUDA, the list ends at its first invalid entry."""
    # NVML counts by PCI bus. CUDA puts the fastest card first unless told otherwise; the newest stands for that.
    counted = gpus if order == "PCI_BUS_ID" else sorted(gpus, key=lambda gpu: gpu.capability, reverse=True)
    if selection is None or selection.startswith("MIG-"):
        return counted
    chosen = []
    for word in map(str.strip, selection.split(",")):
        matches = [
            gpu for index, gpu in enumerate(counted) if word == str(index) or (word[4:] and gpu.uuid.startswith(word))
        ]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def glibc() -> Version:
    return numbers((os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "))
