"""Whether a binary can serve."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import Version, dotted, numbers
from cudaenv.optimizer.package import NAME, Copy
from cudaenv.optimizer.rules import Fault, Rules
from cudaenv.probe import devicecode, elf, installed, machine


def fault(path: Path, rules: Rules, cuda: Version, gpus: Sequence[Version]) -> Fault | None:
    """Return why this binary cannot serve, if it cannot."""
    try:
        needed = elf.dynamic(path).needed
        known = libraries.known(cuda[0])
        linked = [name for name in needed if name.startswith(("libcudart.so", "libcublas.so"))]
        if not linked:
            return Fault("bnb-cpu-fallback", "is not a CUDA build")
        if wrong := [name for name in linked if name not in known or cuda[0] not in known[name].majors]:
            return Fault("wrong-cuda-major", f"links {wrong[0]}, but torch uses CUDA {cuda[0]}")
        asked = (name for names in elf.versions(path).needed.values() for name in names if name.startswith("GLIBC_"))
        if (glibc := max((numbers(name[6:]) for name in asked), default=())) > machine.glibc():
            return Fault(
                "glibc-too-old", f"needs glibc {dotted(glibc)}, and this machine has {dotted(machine.glibc())}"
            )
        code = devicecode.read(path)
        if lacking := [dotted(gpu) for gpu in sorted(set(gpus)) if not code.runs_on(gpu)]:
            return Fault("no-kernel-image", f"has no machine code for compute capability {', '.join(lacking)}")
        if not code.sass | code.exact:
            return Fault("no-kernel-image", "has no machine code for any GPU")
        if absent := set(rules.symbols) - elf.symbols(path).functions:
            return Fault("bnb-cpu-fallback", f"does not export {min(absent)}")
    except elf.NotElf:
        return Fault("bnb-no-binary", f"is not a readable library for {PLATFORM.title}")
    return None


def is_shipped(copy: Copy, name: str, path: Path) -> bool:
    """Return whether `path` is the very file that the release's wheel has under `name`."""
    entries = installed.record(copy.info, containing=name) if copy.info else []
    return any(entry.path == f"{NAME}/{name}" and installed.matches(entry, path) for entry in entries)


def foreign(path: Path, reference: Path) -> str:
    """Return how `path` differs from a shipped binary.

    Within a release, all CUDA builds export the same C functions.
    """

    def interface(binary: Path) -> set[str]:
        return {name for name in elf.symbols(binary).functions if not name.startswith(("_", "cuda"))}

    if different := interface(path) ^ interface(reference):
        return f"is from another release: {min(different)} is exported by only one of it and this release's binaries"
    return ""
