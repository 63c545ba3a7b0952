"""Runs at every start of the env's Python, through `cudaenv.pth`. It only waits for two imports, and never raises.

- `ctypes`, which whatever loads cuDNN imports first: give cuDNN 8 the libnvrtc.so that it will ask for.
- `bitsandbytes.cextension`: put back a binary that a reinstall removed, and show old loaders torch's runtime.

Imports are kept out of the top level, since each would slow every start.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ROOT = sys.prefix + "/opt/cudaenv"
LOADER = "bitsandbytes.cextension"


def checksum(path: str) -> int:
    import zlib

    try:
        with open(path, "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        return -1


def same(one: str, other: str) -> bool:
    import filecmp

    return os.path.isfile(one) and (os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False))


def put(path: str, source: str = "", content: bytes = b"") -> None:
    """Replace `path` by rename with a hard link to `source`, a copy of it, or `content`."""
    import shutil

    folder, name = os.path.split(path)
    temporary = f"{folder}/.{name}.{os.getpid()}.cudaenv-tmp"
    if source and os.path.exists(path) and os.path.samefile(source, path):
        return  # renaming one link of a file over another does nothing, and would leave the temporary
    if not source:
        with open(temporary, "wb") as file:
            file.write(content)
    else:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copy2(source, temporary)
    os.replace(temporary, path)


def mend(prefix: str, repair: "Any", keep: bool = True) -> bool:
    """Put a repair's binaries in place; or take them out, if not `keep` or if their release has gone.

    The binaries are listed in the distribution's RECORD, so that pip and uv remove them with their release.
    Return whether that release is still the installed one.
    """
    store, package = prefix + "/opt/cudaenv/optimizer", os.path.join(prefix, repair["package"])
    witness = os.path.join(package, repair["witness"])
    current: bool = checksum(witness) == repair["checksum"]
    record = os.path.join(os.path.dirname(witness), "RECORD")
    if current and os.path.isfile(record):
        with open(record, "rb") as file:
            listed = wanted = file.read()
        for name in repair["placed"]:
            line = f"bitsandbytes/{name},,\n".encode()
            wanted = wanted.replace(line, b"")
            if keep and name not in repair["displaced"]:
                wanted = line + wanted
        if wanted != listed:
            put(record, content=wanted)
    for name in repair["placed"]:
        path, ours = f"{package}/{name}", f"{store}/placed/{name}"
        if keep and current:
            if not same(path, ours):
                put(path, ours)
        elif os.path.isfile(ours) and same(path, ours):
            if current and name in repair["displaced"]:
                put(path, f"{store}/displaced/{name}")
            else:
                os.unlink(path)
    return current


def view() -> str:
    active = os.environ.get("_CUDAENV_VIEW", "")
    return active if active.startswith(ROOT + "/") else ROOT + "/current"


def preload(trigger: str) -> bool:
    folder = view() + "/preload"
    if not os.path.exists(f"{folder}/{trigger}.when"):
        return False
    import _ctypes

    for name in sorted(os.listdir(folder)):
        if name.startswith(trigger + ".") and name.endswith(".so"):
            try:  # noqa: SIM105
                _ctypes.dlopen(f"{folder}/{name}", os.RTLD_LAZY)
            except OSError:
                pass  # no driver on this node, say; the program's own error will be the clearer one
    return True


def keep_repair(package: str) -> None:
    import json

    with open(ROOT + "/state.json", "rb") as file:
        repair = json.load(file)["repair"]
    if repair is None or os.path.realpath(os.path.join(sys.prefix, repair["package"])) != os.path.realpath(package):
        return
    try:
        problem = "" if mend(sys.prefix, repair) else "has changed since its binary was repaired"
    except OSError:
        problem = "was reinstalled, and its repaired binary cannot be put back from here"
    if problem:
        print(f"cudaenv: bitsandbytes {problem}. Run `cudaenv optimizer` for {sys.prefix}", file=sys.stderr)


def steered(path: "Any") -> "Any":
    """The loader's module, run with CONDA_PREFIX at a folder that holds only torch's runtime.

    Releases up to 0.40.0 take their CUDA version from the first place with a libcudart.so, and look there first.
    """
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(LOADER, path)
    execute = spec.loader.exec_module

    def exec_module(module: "Any") -> None:
        before = os.environ.get("CONDA_PREFIX")
        os.environ["CONDA_PREFIX"] = view() + "/preload"
        try:
            execute(module)
        finally:
            del os.environ["CONDA_PREFIX"]
            if before is not None:
                os.environ["CONDA_PREFIX"] = before

    spec.loader.exec_module = exec_module
    return spec


class CudaenvFinder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        try:
            if name == "ctypes":
                preload("ctypes")
            elif name == LOADER:
                keep_repair(next(iter(path)))
                if preload("bitsandbytes") and os.path.exists(view() + "/preload/lib/libcudart.so"):
                    return steered(path)
        except Exception:
            pass
        return None


# A venv's site module reads each .pth file twice.
if __name__ == "cudaenv_startup" and not any(type(finder).__name__ == "CudaenvFinder" for finder in sys.meta_path):
    sys.meta_path.insert(0, CudaenvFinder())
    if "ctypes" in sys.modules:
        preload("ctypes")
