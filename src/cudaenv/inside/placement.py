"""The binaries that cudaenv placed in bitsandbytes. The start-up hook runs this when their loader is imported.

It puts back a binary that a reinstall removed, and shows old loaders torch's runtime.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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


def keep_repair(prefix: str, package: str) -> None:
    import json

    root = prefix + "/opt/cudaenv"
    if os.path.exists(root + "/journal/pending"):  # cudaenv is changing the prefix, or was killed while it did
        return
    with open(root + "/state.json", "rb") as file:
        repair = json.load(file)["repair"]
    if repair is None or os.path.realpath(os.path.join(prefix, repair["package"])) != os.path.realpath(package):
        return
    try:
        problem = "" if restore_repair(prefix, repair) else "has changed since its binary was repaired"
    except OSError:
        problem = "was reinstalled, and its repaired binary cannot be put back from here"
    if problem:
        print(f"cudaenv: bitsandbytes {problem}. Run `cudaenv optimizer` for {prefix}", file=sys.stderr)


def loader_with_torch_runtime(name: str, path: "Any", folder: str) -> "Any":
    """Return the loader's module, run with CONDA_PREFIX at `folder`, which holds only torch's runtime.

    Releases up to 0.40.0 take their CUDA version from the first place with a libcudart.so, and look there first.
    """
    from importlib.machinery import PathFinder

    spec: Any = PathFinder.find_spec(name, path)
    execute = spec.loader.exec_module

    def exec_module(module: "Any") -> None:
        before = os.environ.get("CONDA_PREFIX")
        os.environ["CONDA_PREFIX"] = folder
        try:
            execute(module)
        finally:
            del os.environ["CONDA_PREFIX"]
            if before is not None:
                os.environ["CONDA_PREFIX"] = before

    spec.loader.exec_module = exec_module
    return spec


def before_loader(hook: "Any", name: str, path: "Any") -> "Any":
    """Return a module spec for bitsandbytes' loader, or None to leave finding it to Python."""
    keep_repair(hook.prefix, next(iter(path)))
    folder = hook.view + "/preload"
    if os.path.exists(folder + "/torch") and os.path.exists(folder + "/lib/libcudart.so"):
        return loader_with_torch_runtime(name, path, folder)
    return None
