"""The driver, the GPUs, and which libcuda a program would get."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cudaenv.doctor.finding import ERROR, HARMLESS, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import releases
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, driver_text, numbers
from cudaenv.probe.resolution import Object

NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
CONSUMER_CARDS = re.compile("GeForce|TITAN")


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if os.path.isfile(path) and os.access(path, os.R_OK) else ""


def check(inspection: Inspection) -> Iterator[Finding]:
    driver = inspection.loaded.find(PLATFORM.driver_library, None)
    yield from _which_library(inspection, driver)
    machine = inspection.machine
    if inspection.cuda and not machine.runs(inspection.cuda[0]):
        floor = releases.major_facts(inspection.cuda[0])["driver"]
        message = (
            f"torch is built for CUDA {dotted(inspection.cuda)}, which driver {driver_text(machine.driver)} cannot run."
        )
        evidence = [f"CUDA {inspection.cuda[0]} needs driver {floor}, and updating to that cures it too"]
        yield inspection.with_other_torch(Finding("driver-too-old", ERROR, message, evidence))
    if cards := machine.cards_newer_than_driver:
        floor = str(max(map(releases.first_driver, cards)))
        message = f"Driver {driver_text(machine.driver)} is older than {machine.titles(cards)}, and cannot drive it."
        yield Finding(
            "driver-too-old", ERROR, message, [f"it needs driver {floor}"], f"update the driver to {floor} or newer"
        )
    if not machine.described:
        yield from _uvm(inspection) if machine.gpus else _why_no_gpu(inspection, driver)


def _which_library(inspection: Inspection, driver: Object | None) -> Iterator[Finding]:
    for found in filter(None, (driver, inspection.loaded.find("libcuda.so", None))):
        if "/stubs/" in os.path.realpath(found.path):
            yield Finding(
                "stub-driver",
                ERROR if found is driver or inspection.machine.gpus else WARNING,
                "A toolkit's stub would be loaded in place of the driver.",
                [f"{os.path.basename(found.path)} resolves to {found.path}, through {found.via}"],
                f"remove {found.entry} from {found.via}; stubs belong in LIBRARY_PATH only",
            )
            return
    real = os.path.realpath(driver.path) if driver else ""
    library = numbers(real.rpartition("libcuda.so.")[2])
    module = re.search(r"\s(\d{3}\.[\d.]+)\s", _text(inspection.root / "proc/driver/nvidia/version"))
    loaded = numbers(module[1]) if module else ()
    evidence = [f"libcuda.so.1 is {real}", f"the kernel module is {module[1] if module else 'unknown'}"]
    if driver and "compat" in real:
        consumer = any(CONSUMER_CARDS.search(gpu.name) for gpu in inspection.machine.gpus)
        if loaded and (library < loaded or (consumer and library != loaded)):
            message = "A forward-compatibility libcuda hides the driver, and does not work with this GPU or driver."
            yield Finding("compat-driver", ERROR, message, evidence, f"remove {driver.entry} from {driver.via}")
    elif (len(library) > 1 and loaded and library != loaded) or "mismatch" in inspection.machine.problem:
        message = "The driver's libraries and its kernel module are of different versions."
        yield Finding(
            "driver-mismatch", ERROR, message, evidence, "reboot; if it stays, remove the duplicate driver packages"
        )
    windows = inspection.root / PLATFORM.wsl_folder[1:] / PLATFORM.driver_library
    if windows.exists() and not (driver and "/wsl/" in driver.path + real):
        evidence = [f"libcuda.so.1 resolves to {real or 'nothing'}", f"Windows supplies {windows}"]
        yield fixable("wsl-driver", ERROR, "WSL's driver is not the libcuda that would be loaded.", evidence)


def _uvm(inspection: Inspection) -> Iterator[Finding]:
    try:
        os.close(os.open(inspection.root / "dev/nvidia-uvm", os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EIO:
            message = "The nvidia_uvm module is stuck, as it often is after a suspend."
            fix = "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm"
            yield Finding("uvm-stuck", ERROR, message, [f"/dev/nvidia-uvm: {error.strerror}"], fix)


def _why_no_gpu(inspection: Inspection, driver: Object | None) -> Iterator[Finding]:
    root, machine = inspection.root, inspection.machine
    devices = (root / "sys/bus/pci/devices").glob("*")
    cards = [
        d.name for d in devices if _text(d / "vendor") == NVIDIA_VENDOR and _text(d / "class")[:4] == DISPLAY_CLASS
    ]
    container = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    wsl = "microsoft" in _text(root / "proc/sys/kernel/osrelease").lower()
    if "mismatch" in machine.problem:
        return
    if machine.hidden:
        evidence = [f"CUDA_VISIBLE_DEVICES={inspection.snapshot.variables.get('CUDA_VISIBLE_DEVICES')}"]
        yield Finding("no-gpu-here", WARNING, "Every GPU is hidden from CUDA.", evidence, "unset CUDA_VISIBLE_DEVICES")
    elif (
        container
        and not driver
        and (
            cards
            or (root / "proc/driver/nvidia").exists()
            or inspection.snapshot.variables.get("NVIDIA_VISIBLE_DEVICES")
        )
    ):
        message = "This container was given no GPU. That is normal while an image is built."
        fix = "docker run --gpus all, with the NVIDIA Container Toolkit on the host; install no driver in the image"
        yield Finding("container-no-gpu", WARNING, message, ["there is no libcuda.so.1"], fix)
    elif wsl and not container and not (root / "dev/dxg").exists():
        fix = "in Windows, convert this distribution to WSL 2 (wsl --set-version), and update the NVIDIA driver there"
        yield Finding("wsl-driver", WARNING, "This WSL has no GPU device.", ["/dev/dxg is missing"], fix)
    elif cards and not container and not (root / "proc/driver/nvidia").exists():
        secure = any(path.read_bytes()[-1:] == b"\1" for path in root.glob("sys/firmware/efi/efivars/SecureBoot-*"))
        evidence = [f"PCI device {cards[0]}"]
        if secure:
            evidence.append("Secure Boot is on")
        if (root / "sys/module/nouveau").exists():
            evidence.append("nouveau is loaded")
        fix = (
            "enrol the module's key with mokutil --import"
            if secure
            else "install the driver, or run sudo dkms autoinstall; then reboot"
        )
        yield Finding(
            "driver-not-loaded", ERROR, "There is an NVIDIA card, but no nvidia kernel module.", evidence, fix
        )
    else:
        message = "There is no GPU here, so nothing was checked against one."
        yield Finding(
            "no-gpu-here",
            HARMLESS,
            message,
            [machine.problem] if machine.problem else [],
            "cudaenv doctor --gpu 8.6 --driver 550",
        )
