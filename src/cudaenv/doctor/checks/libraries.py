"""Which file each CUDA library resolves to, and whether that works."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.doctor.finding import ERROR, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries, releases
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, driver_text, numbers
from cudaenv.probe import elf, resolution
from cudaenv.probe.resolution import PATH, Missing, Object, Process
from cudaenv.system import files

FIRST_TORCH_PRELOADING_JITLINK = (2, 6)
RC_FILES = ("~/.bashrc", "~/.bash_profile", "~/.profile", "~/.zshrc", "~/.config/fish/config.fish", "/etc/environment")


def check(inspection: Inspection) -> Iterator[Finding]:
    loaded = inspection.loaded
    yield from _cudnn(inspection, loaded)
    yield from shadowed(inspection, loaded)
    yield from unmet(inspection, loaded.missing, "torch")
    yield from too_old(inspection, loaded, None, "torch" if inspection.env and inspection.env.torch else "Python")
    if inspection.env:
        fatal = inspection.cudnn_opens("driver")
        asks = fatal or "triton" in inspection.env.packages
        if asks and loaded.find(PLATFORM.driver_library, None) and not loaded.find("libcuda.so", None):
            message = f"The driver has no libcuda.so, the name that {'cuDNN' if fatal else 'Triton'} asks for."
            yield fixable("missing-dev-link", ERROR if fatal else WARNING, message, ["only libcuda.so.1 exists"])
    yield from _unactivated(inspection)
    yield from _conda_leak(inspection)


def unmet(inspection: Inspection, missing: list[Missing], package: str, uses_torch: bool = True) -> Iterator[Finding]:
    """Yield the finding for the CUDA libraries among those that `package` misses.

    One that does not use torch can have another CUDA major than torch's.
    """
    known = libraries.known(inspection.cuda[0] if inspection.cuda else 0)
    wanted = [item for item in missing if item.name in known]
    wanted = [item for item in wanted if inspection.own.get(item.name) not in inspection.cut_short]
    of_other_major = (item for item in wanted if inspection.cuda and inspection.cuda[0] not in known[item.name].majors)
    foreign = [item for item in of_other_major if item.name not in inspection.own]

    def evidence(items: list[Missing]) -> list[str]:
        notes = {item.name: f"{item.name}, needed by {inspection.short(item.needed_by)}" for item in items}
        lines = [
            text + (f"; the env has {inspection.short(inspection.own[name])}" if name in inspection.own else "")
            for name, text in notes.items()
        ]
        return [*lines[:4], *([f"also {', '.join(list(notes)[4:])}"] if lines[4:] else [])]

    if not wanted:
        return
    sonames = sorted({item.name for item in wanted})
    majors = frozenset.intersection(*(known[name].majors for name in sonames))
    major = max(majors) if len(majors) == 1 or (majors and foreign) else 0
    lacks_driver = major and not inspection.machine.runs(major)
    if foreign:
        message = (
            f"{package} is built for CUDA {max(known[foreign[0].name].majors)}, and torch for {inspection.cuda[0]}."
        )
        if uses_torch or lacks_driver or not major:
            advice = f"install {package}'s build for CUDA {inspection.cuda[0]}"
            yield Finding("wrong-cuda-major", ERROR, message, evidence(foreign), advice)
        else:
            yield fixable("wrong-cuda-major", ERROR, message, evidence(foreign), sonames, major=major)
    elif lacks_driver and not inspection.own.keys() >= set(sonames):
        yield needs_newer_driver(inspection, package, major, ERROR, evidence(wanted))
    else:
        first = next((item for item in wanted if item.name not in inspection.own), wanted[0])
        message = f"{package} needs {first.name}, which cannot be found."
        finding = fixable("runtime-lib-missing", ERROR, message, evidence(wanted), sonames, major=major)
        minor = libraries.only_minor(first.name) if first.name in libraries.known() else ""
        if (
            minor
            and first.name not in inspection.own
            and minor != (inspection.state["selected"] or dotted(inspection.cuda))
        ):
            command = ["cudaenv", "add", minor, "--profile", "needed", "--with", ",".join(sonames)]
            finding = finding._replace(command=command, remedy=None)
        yield finding


def needs_newer_driver(inspection: Inspection, package: str, major: int, severity: str, evidence: list[str]) -> Finding:
    message = f"{package} is built for CUDA {major}, which driver {driver_text(inspection.machine.driver)} cannot run."
    floor = releases.major_facts(major)["driver"]
    advice = f"update the driver to {floor} or newer, or use an older release of {package}"
    return Finding("driver-too-old", severity, message, evidence, advice)


def too_old(inspection: Inspection, loaded: Process, by: Path | None, package: str) -> Iterator[Finding]:
    """Yield findings for system libraries that are too old for the file `by`, or for any that is loaded."""
    for version, needer, provider in loaded.mismatches(by):
        said = [f"{inspection.short(needer)} needs {version}; {provider.path} lacks it"]
        if version.startswith("GLIBC_"):
            advice = "install another build of it, or `cudaenv build` its source"
            yield Finding("glibc-too-old", ERROR, f"{package} was built for a newer glibc.", said, advice)
        elif version.startswith(("GLIBCXX_", "CXXABI_")):
            advice = "`cudaenv build` its source with this system's compiler"
            if (Path(provider.path).resolve().parent.parent / "conda-meta").is_dir():
                advice = "conda install -c conda-forge libstdcxx-ng"
            yield Finding("glibcxx-too-old", ERROR, f"{package} needs a newer libstdc++.", said, advice)


def _cudnn(inspection: Inspection, loaded: Process) -> Iterator[Finding]:
    """Check cuDNN's own parts and NVRTC, which it opens only when they are first used."""
    name = next((name for name in ("libcudnn.so.9", "libcudnn.so.8") if name in inspection.own), None)
    cudnn = name and (loaded.names.get(name) or loaded.dlopen(inspection.own[name]))
    if not name or not cudnn:
        return
    known = libraries.known()
    parts = {
        part: loaded.dlopen(part, cudnn) for part in inspection.own if part in known and known[part].family == name
    }
    convolution = parts.get("libcudnn_cnn_infer.so.8")
    if convolution and inspection.cudnn_opens("nvrtc") and not loaded.find("libnvrtc.so", convolution):
        nvrtc = [inspection.short(path) for soname, path in inspection.own.items() if soname.startswith("libnvrtc.so")]
        evidence = [
            f"{inspection.short(convolution.path)} opens libnvrtc.so",
            f"the env has {nvrtc[0] if nvrtc else 'no NVRTC'}",
        ]
        message = "cuDNN will abort at the first convolution: it cannot find libnvrtc.so."
        soname = libraries.main_soname("cuda-nvrtc", inspection.cuda[0] if inspection.cuda else 11)
        yield fixable("missing-dev-link", ERROR, message, evidence, [soname] if soname else [])


def _blame(found: Object) -> list[str]:
    """Return the entry that supplied a library, and where the user's files set it."""
    lines = [f"through {found.via} entry {found.entry}"]
    tail = "/".join(Path(found.entry).parts[-2:])
    for name in (*RC_FILES, *map(str, Path("/etc/profile.d").glob("*.sh"))) if found.via == PATH else ():
        path = Path(os.path.expanduser(name))
        text = path.read_text(errors="replace") if path.is_file() and os.access(path, os.R_OK) else ""
        numbered = enumerate(text.splitlines(), 1)
        lines += [
            f"set in {name}, line {n}" for n, line in numbered if re.match(f"[^#]*{PATH}.*{re.escape(tail)}", line)
        ]
    return lines[:2]


def shadowed(inspection: Inspection, loaded: Process) -> Iterator[Finding]:
    known = libraries.known(inspection.cuda[0] if inspection.cuda else 0)
    has_torch = any("/libtorch_" in found.path for found in loaded.objects.values())
    torch = numbers(inspection.env.torch.version) if has_torch and inspection.env and inspection.env.torch else ()
    for name, own in inspection.own.items():
        found = loaded.names.get(name)
        if not found or found.via != PATH or os.path.samefile(found.path, own):
            continue
        needers = [other for other in loaded.objects.values() if name in resolution.dynamic(other.path).needed]
        lost = elf.symbols(own).defined - elf.symbols(found.path).defined
        undefined = sorted(symbol for needer in needers for symbol in elf.symbols(needer.path).undefined & lost)
        recovers = name.startswith("libnvJitLink") and torch >= FIRST_TORCH_PRELOADING_JITLINK
        family = known[name].family
        mixed = any(
            n in loaded.names and loaded.names[n].via != PATH for n in inspection.own if known[n].family == family
        )
        broken = (undefined and not recovers) or (mixed and os.path.getsize(own) != os.path.getsize(found.path))
        evidence = [
            f"{name} resolves to {found.path}",
            *_blame(found),
            *(f"it lacks {symbol}" for symbol in undefined[:1]),
        ]
        message = f"The env's own {family} is hidden by another" + (", which does not fit." if broken else ".")
        yield fixable("shadowed-lib", ERROR if broken else WARNING, message, evidence)


def _unactivated(inspection: Inspection) -> Iterator[Finding]:
    """Find what works only through activation, where something starts this Python with no hook at all."""
    if inspection.has_startup_hook:
        return
    active = inspection.snapshot.variables.get(variables.PREFIX) == str(inspection.prefix)
    kernels = files.listdir(inspection.prefix.path / "share/jupyter/kernels")
    if not inspection.view or (active and not kernels):
        return
    plain = inspection.load_torch(variables.undo(inspection.environ))
    for path in (path for package in inspection.packages for path in package.binaries):
        if any(name in libraries.known() and name not in plain.names for name in resolution.needed(path)):
            plain.dlopen(path)
    lacking = [
        item for item in plain.missing if item.name in libraries.known() and inspection.loaded.find(item.name, None)
    ]
    evidence = [f"{item.name}, needed by {inspection.short(item.needed_by)}" for item in lacking[:3]]
    evidence += [finding.evidence[0] for finding in shadowed(inspection, plain) if finding.severity == ERROR]
    if evidence:
        where = (
            "Jupyter kernels start this Python without activation" if active else "This shell has not activated the env"
        )
        advice = "activate the env first, or start the program through `cudaenv run`"
        yield Finding("not-activated", WARNING, f"{where}, and it needs that.", evidence, advice)


def _conda_leak(inspection: Inspection) -> Iterator[Finding]:
    entries = [
        entry for entry in inspection.loaded.search_path if (Path(entry).resolve().parent / "conda-meta").is_dir()
    ]
    programs = [shutil.which(name, path=os.defpath) for name in ("ssh", "curl", "git", "bash")] if entries else []
    taken = {
        f"{program} would load {found.path}": found
        for program in filter(None, programs)
        for found in Process(inspection.environ, program).objects.values()
        if found.entry in entries
    }
    if taken:
        first = next(iter(taken.values()))
        message = f"A conda env's lib is on {PATH}, so system programs load its libraries."
        fix = f"remove {first.entry} from {PATH}; `cudaenv add --profile needed` exposes the CUDA libraries alone"
        yield Finding("conda-lib-leak", WARNING, message, [*list(taken)[:2], *_blame(first)[1:]], fix)
