"""Which file each CUDA library resolves to, and whether that works."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.doctor.finding import ERROR, FIX, WARNING, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.model import libraries
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import numbers
from cudaenv.probe import elf, needs, resolution
from cudaenv.probe.resolution import PATH, Missing, Object, Process
from cudaenv.system import files

FIRST_TORCH_PRELOADING_JITLINK = (2, 6)
RC_FILES = ("~/.bashrc", "~/.bash_profile", "~/.profile", "~/.zshrc", "~/.config/fish/config.fish", "/etc/environment")


def check(scene: Scene) -> Iterator[Finding]:
    loaded = scene.loaded
    yield from _cudnn(scene, loaded)
    yield from _shadowed(scene, loaded)
    yield from unmet(scene, loaded, loaded.missing)
    if scene.env:
        wanted = needs.tensorflow(scene.env)
        absent = [
            Missing(name, str(by))
            for name, by in wanted.items()
            if not loaded.find(name, None) and name not in scene.own
        ]
        # Without them TensorFlow carries on with the CPU, which is right where there is no GPU.
        yield from (f._replace(severity=ERROR if scene.machine.gpus else WARNING) for f in unmet(scene, None, absent))
        fatal = scene.cudnn_opens("driver")
        asks = fatal or "triton" in scene.env.packages
        if asks and loaded.find(PLATFORM.driver_library, None) and not loaded.find("libcuda.so", None):
            message = f"The driver has no libcuda.so, the name that {'cuDNN' if fatal else 'Triton'} asks for."
            yield Finding("missing-dev-link", ERROR if fatal else WARNING, message, ["only libcuda.so.1 exists"], FIX)
    yield from _unactivated(scene)
    yield from _conda_leak(scene)


def unmet(scene: Scene, loaded: Process | None, missing: list[Missing], by: Path | None = None) -> Iterator[Finding]:
    """Findings for CUDA libraries that are `missing`, and for system libraries too old for what is `loaded`."""
    known = libraries.known(scene.cuda[0] if scene.cuda else 0)
    wanted = [item for item in missing if item.name in known]
    foreign = [item for item in wanted if scene.cuda and scene.cuda[0] not in known[item.name].majors]

    def evidence(items: list[Missing]) -> list[str]:
        notes = {item.name: f"{item.name}, needed by {scene.short(item.needed_by)}" for item in items}
        return [
            text + (f"; the env has {scene.short(scene.own[name])}" if name in scene.own else "")
            for name, text in notes.items()
        ][:4]

    if foreign:
        package = scene.short(foreign[0].needed_by).partition("/")[0].partition(".")[0]
        message = f"{package} is built for CUDA {max(known[foreign[0].name].majors)}, and torch for {scene.cuda[0]}."
        yield Finding(
            "wrong-cuda-major", ERROR, message, evidence(foreign), f"install {package}'s build for CUDA {scene.cuda[0]}"
        )
    elif wanted:
        message = f"{wanted[0].name} is out of the loader's reach."
        yield Finding("runtime-lib-missing", ERROR, message, evidence(wanted), FIX)
    for version, needer, provider in loaded.mismatches(by) if loaded else ():
        said = [f"{scene.short(needer)} needs {version}; {provider.path} lacks it"]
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


def _cudnn(scene: Scene, loaded: Process) -> Iterator[Finding]:
    """cuDNN opens its own parts, and NVRTC, only when they are first used."""
    name = next((name for name in ("libcudnn.so.9", "libcudnn.so.8") if name in scene.own), None)
    cudnn = name and (loaded.names.get(name) or loaded.dlopen(scene.own[name]))
    if not name or not cudnn:
        return
    known = libraries.known()
    parts = {part: loaded.dlopen(part, cudnn) for part in scene.own if part in known and known[part].family == name}
    convolution = parts.get("libcudnn_cnn_infer.so.8")
    if convolution and scene.cudnn_opens("nvrtc") and not loaded.find("libnvrtc.so", convolution):
        nvrtc = [scene.short(path) for soname, path in scene.own.items() if soname.startswith("libnvrtc.so")]
        evidence = [
            f"{scene.short(convolution.path)} opens libnvrtc.so",
            f"the env has {nvrtc[0] if nvrtc else 'no NVRTC'}",
        ]
        yield Finding(
            "missing-dev-link",
            ERROR,
            "cuDNN will abort at the first convolution: it cannot find libnvrtc.so.",
            evidence,
            FIX,
        )


def _blame(found: Object) -> list[str]:
    """The entry that supplied a library, and where the user's files set it."""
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


def _shadowed(scene: Scene, loaded: Process) -> Iterator[Finding]:
    known = libraries.known(scene.cuda[0] if scene.cuda else 0)
    torch = numbers(scene.env.torch.version) if scene.env and scene.env.torch else ()
    for name, own in scene.own.items():
        found = loaded.names.get(name)
        if not found or found.via != PATH or os.path.samefile(found.path, own):
            continue
        needers = [other for other in loaded.objects.values() if name in resolution.dynamic(other.path).needed]
        lost = elf.symbols(own).defined - elf.symbols(found.path).defined
        undefined = sorted(symbol for needer in needers for symbol in elf.symbols(needer.path).undefined & lost)
        recovers = name.startswith("libnvJitLink") and torch >= FIRST_TORCH_PRELOADING_JITLINK
        family = known[name].family
        mixed = any(n in loaded.names and loaded.names[n].via != PATH for n in scene.own if known[n].family == family)
        broken = (undefined and not recovers) or (mixed and os.path.getsize(own) != os.path.getsize(found.path))
        evidence = [
            f"{name} resolves to {found.path}",
            *_blame(found),
            *(f"it lacks {symbol}" for symbol in undefined[:1]),
        ]
        message = f"The env's own {family} is hidden by another" + (", which does not fit." if broken else ".")
        yield Finding("shadowed-lib", ERROR if broken else WARNING, message, evidence, FIX)


def _unactivated(scene: Scene) -> Iterator[Finding]:
    """What works only through the hooks, where something starts this Python without them."""
    active = os.environ.get(variables.PREFIX) == str(scene.prefix)
    kernels = files.listdir(scene.prefix.path / "share/jupyter/kernels")
    if not scene.view or (active and not kernels):
        return
    plain = scene.load_torch(variables.undo(scene.environ))
    for path in scene.extensions:
        if any(name in libraries.known() and name not in plain.names for name in resolution.needed(path)):
            plain.dlopen(path)
    lacking = [item for item in plain.missing if item.name in libraries.known() and scene.loaded.find(item.name, None)]
    evidence = [f"{item.name}, needed by {scene.short(item.needed_by)}" for item in lacking[:3]]
    evidence += [finding.evidence[0] for finding in _shadowed(scene, plain) if finding.severity == ERROR]
    if evidence:
        where = (
            "Jupyter kernels start this Python without activation" if active else "This shell has not activated the env"
        )
        yield Finding("not-activated", WARNING, f"{where}, and it needs that.", evidence, "cudaenv run -- CMD")


def _conda_leak(scene: Scene) -> Iterator[Finding]:
    entries = [entry for entry in scene.loaded.search_path if (Path(entry).resolve().parent / "conda-meta").is_dir()]
    programs = [shutil.which(name, path=os.defpath) for name in ("ssh", "curl", "git", "bash")] if entries else []
    taken = {
        f"{program} would load {found.path}": found
        for program in filter(None, programs)
        for found in Process(scene.environ, program).objects.values()
        if found.entry in entries
    }
    if taken:
        first = next(iter(taken.values()))
        message = f"A conda env's lib is on {PATH}, so system programs load its libraries."
        fix = f"remove {first.entry} from {PATH}; `cudaenv add --profile needed` exposes the CUDA libraries alone"
        yield Finding("conda-lib-leak", WARNING, message, [*list(taken)[:2], *_blame(first)[1:]], fix)
