"""Which file each CUDA library resolves to, and whether that works."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.doctor.finding import ERROR, WARNING, Finding, fixable
from cudaenv.doctor.inspection import Inspection
from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import numbers
from cudaenv.probe import elf, required_libraries, resolution
from cudaenv.probe.resolution import PATH, Missing, Object, Process
from cudaenv.system import files

FIRST_TORCH_PRELOADING_JITLINK = (2, 6)
RC_FILES = ("~/.bashrc", "~/.bash_profile", "~/.profile", "~/.zshrc", "~/.config/fish/config.fish", "/etc/environment")


def check(inspection: Inspection) -> Iterator[Finding]:
    loaded = inspection.loaded
    yield from _cudnn(inspection, loaded)
    yield from _shadowed(inspection, loaded)
    yield from unmet(inspection, loaded, loaded.missing)
    if inspection.env:
        wanted = required_libraries.tensorflow(inspection.env)
        absent = [
            Missing(name, str(by))
            for name, by in wanted.items()
            if not loaded.find(name, None) and name not in inspection.own
        ]
        # Without them TensorFlow carries on with the CPU, which is right where there is no GPU.
        yield from (
            f._replace(severity=ERROR if inspection.machine.gpus else WARNING) for f in unmet(inspection, None, absent)
        )
        fatal = inspection.cudnn_opens("driver")
        asks = fatal or "triton" in inspection.env.packages
        if asks and loaded.find(PLATFORM.driver_library, None) and not loaded.find("libcuda.so", None):
            message = f"The driver has no libcuda.so, the name that {'cuDNN' if fatal else 'Triton'} asks for."
            yield fixable("missing-dev-link", ERROR if fatal else WARNING, message, ["only libcuda.so.1 exists"])
    yield from _unactivated(inspection)
    yield from _conda_leak(inspection)


def unmet(
    inspection: Inspection, loaded: Process | None, missing: list[Missing], by: Path | None = None
) -> Iterator[Finding]:
    """Yield findings for CUDA libraries that are `missing`, and for system libraries too old for what is `loaded`."""
    known = libraries.known(inspection.cuda[0] if inspection.cuda else 0)
    wanted = [item for item in missing if item.name in known]
    foreign = [item for item in wanted if inspection.cuda and inspection.cuda[0] not in known[item.name].majors]

    def evidence(items: list[Missing]) -> list[str]:
        notes = {item.name: f"{item.name}, needed by {inspection.short(item.needed_by)}" for item in items}
        return [
            text + (f"; the env has {inspection.short(inspection.own[name])}" if name in inspection.own else "")
            for name, text in notes.items()
        ][:4]

    if foreign:
        package = inspection.short(foreign[0].needed_by).partition("/")[0].partition(".")[0]
        message = (
            f"{package} is built for CUDA {max(known[foreign[0].name].majors)}, and torch for {inspection.cuda[0]}."
        )
        yield Finding(
            "wrong-cuda-major",
            ERROR,
            message,
            evidence(foreign),
            f"install {package}'s build for CUDA {inspection.cuda[0]}",
        )
    elif wanted:
        message = f"{os.path.basename(wanted[0].needed_by)} needs {wanted[0].name}, which cannot be found."
        yield fixable("runtime-lib-missing", ERROR, message, evidence(wanted), sorted({item.name for item in wanted}))
    for version, needer, provider in loaded.mismatches(by) if loaded else ():
        said = [f"{inspection.short(needer)} needs {version}; {provider.path} lacks it"]
        if version.startswith("GLIBC_"):
            message = f"{os.path.basename(needer)} was built for a newer glibc."
            yield Finding(
                "glibc-too-old", ERROR, message, said, "install another build of it, or `cudaenv build` its source"
            )
        elif version.startswith(("GLIBCXX_", "CXXABI_")):
            conda = (Path(provider.path).resolve().parent.parent / "conda-meta").is_dir()
            fix = (
                "conda install -c conda-forge libstdcxx-ng"
                if conda
                else "`cudaenv build` its source with this system's compiler"
            )
            yield Finding("glibcxx-too-old", ERROR, f"{os.path.basename(needer)} needs a newer libstdc++.", said, fix)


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


def _shadowed(inspection: Inspection, loaded: Process) -> Iterator[Finding]:
    known = libraries.known(inspection.cuda[0] if inspection.cuda else 0)
    torch = numbers(inspection.env.torch.version) if inspection.env and inspection.env.torch else ()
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
    for path in inspection.extensions:
        if any(name in libraries.known() and name not in plain.names for name in resolution.needed(path)):
            plain.dlopen(path)
    lacking = [
        item for item in plain.missing if item.name in libraries.known() and inspection.loaded.find(item.name, None)
    ]
    evidence = [f"{item.name}, needed by {inspection.short(item.needed_by)}" for item in lacking[:3]]
    evidence += [finding.evidence[0] for finding in _shadowed(inspection, plain) if finding.severity == ERROR]
    if evidence:
        where = (
            "Jupyter kernels start this Python without activation" if active else "This shell has not activated the env"
        )
        advice = f"cudaenv run --prefix {shlex.quote(str(inspection.prefix))} -- CMD"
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
