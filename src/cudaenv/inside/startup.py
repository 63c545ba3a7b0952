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

    if not (os.path.isfile(one) and os.path.isfile(other)):
        return False
    return os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False)


def is_placed(repair: "Any", path: str) -> bool:
    """Return whether `path` is still the binary that was placed. A `cp` over it also changes our hard-linked copy."""
    name = os.path.basename(path)
    return name in repair["placed"] and checksum(path) == repair["placed"][name] != -1


def put(path: str, source: str = "", content: bytes = b"") -> None:
    """Replace `path` by rename with a hard link to `source`, a copy of it, or `content`."""
    import shutil

    folder, name = os.path.split(path)
    temporary = f"{folder}/.{name}.{os.getpid()}.cudaenv-tmp"
    if not source:
        with open(temporary, "wb") as file:
            file.write(content)
    else:
        try:
            os.link(source, temporary)
        except OSError:
            shutil.copy2(source, temporary)
    os.replace(temporary, path)


def record_with(record: bytes, repair: "Any", listed: bool) -> bytes:
    """Return a RECORD with the placed binaries, so that pip and uv remove them with their release; or without."""
    for name in repair["placed"]:
        line = f"bitsandbytes/{name},,\n".encode()
        record = record.replace(line, b"")
        if listed and name not in repair["displaced"]:
            record = line + record
    return record


def restore_repair(prefix: str, repair: "Any") -> bool:
    """Put back the binaries that a reinstall removed, or take them out if their release has gone.

    A binary that the user has put there since stays. Return whether the repaired release is still the installed one.
    """
    store, package = prefix + "/opt/cudaenv/optimizer", os.path.join(prefix, repair["package"])
    marker = os.path.join(package, repair["release_marker"])
    same_release: bool = checksum(marker) == repair["checksum"]
    record = os.path.join(os.path.dirname(marker), "RECORD")
    if same_release and os.path.isfile(record):
        with open(record, "rb") as file:
            listed = file.read()
        if record_with(listed, repair, True) != listed:
            put(record, content=record_with(listed, repair, True))
    for name in repair["placed"]:
        path, ours, shipped = f"{package}/{name}", f"{store}/placed/{name}", f"{store}/displaced/{name}"
        if same(path, ours):
            if not same_release and is_placed(repair, path):
                os.unlink(path)
        elif same_release and (not os.path.lexists(path) or same(path, shipped)):
            put(path, ours)
    return same_release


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

    if os.path.exists(ROOT + "/journal/pending"):  # cudaenv is changing the prefix, or was killed while it did
        return
    with open(ROOT + "/state.json", "rb") as file:
        repair = json.load(file)["repair"]
    if repair is None or os.path.realpath(os.path.join(sys.prefix, repair["package"])) != os.path.realpath(package):
        return
    try:
        problem = "" if restore_repair(sys.prefix, repair) else "has changed since its binary was repaired"
    except OSError:
        problem = "was reinstalled, and its repaired binary cannot be put back from here"
    if problem:
        print(f"cudaenv: bitsandbytes {problem}. Run `cudaenv optimizer` for {sys.prefix}", file=sys.stderr)


def loader_with_torch_runtime(path: "Any") -> "Any":
    """Return the loader's module, run with CONDA_PREFIX at a folder that holds only torch's runtime.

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
                    return loader_with_torch_runtime(path)
        except Exception:
            pass
        return None


# A venv's site module reads each .pth file twice.
if __name__ == "cudaenv_startup" and not any(type(finder).__name__ == "CudaenvFinder" for finder in sys.meta_path):
    sys.meta_path.insert(0, CudaenvFinder())
    if "ctypes" in sys.modules:
        preload("ctypes")
