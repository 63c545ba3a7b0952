"""Making conda packages, channels and small shared libraries."""

import hashlib
import io
import json
import subprocess
import tarfile
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import zstandard


@cache
def library(soname, code="", *flags):
    """A real shared library's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", f"{folder}/out", "-Wl,--no-as-needed"]
        subprocess.run([*command, *[f"-Wl,-soname,{soname}"] * bool(soname), *flags], input=code.encode(), check=True)
        return Path(folder, "out").read_bytes()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o755)
    return path


def _tar(members, mode):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.mtime = 1_700_000_000
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                tar.addfile(info)
            else:
                info.size, info.mode = len(content), 0o755
                tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def archive(record, payload, unlisted=None):
    """A package's bytes. In `payload`, bytes are a file and a str is a link's target."""
    paths = [
        {"_path": name, "path_type": "softlink", "size_in_bytes": 0}
        if isinstance(content, str)
        else {
            "_path": name,
            "path_type": "hardlink",
            "size_in_bytes": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
        }
        for name, content in payload.items()
    ]
    info = {
        "info/index.json": json.dumps(record).encode(),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}).encode(),
    }
    payload = {**payload, **(unlisted or {})}
    if record["filename"].endswith(".tar.bz2"):
        return _tar({**info, **payload}, "w:bz2")
    buffer, stem = io.BytesIO(), record["filename"].removesuffix(".conda")
    with zipfile.ZipFile(buffer, "w") as outer:
        outer.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        outer.writestr(f"info-{stem}.tar.zst", zstandard.compress(_tar(info, "w")))
        outer.writestr(f"pkg-{stem}.tar.zst", zstandard.compress(_tar(payload, "w")))
    return buffer.getvalue()


def record(name, version, depends=(), extension=".tar.bz2"):
    filename = f"{name}-{version}-0{extension}"
    return {
        "name": name,
        "version": version,
        "build": "0",
        "subdir": "linux-64",
        "filename": filename,
        "depends": list(depends),
    }


def channel(folder, archives, sha256):
    """Write (record, bytes) pairs and their indexes. Labels give no sha256."""
    indexes = {
        subdir: {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}} for subdir in ("linux-64", "noarch")
    }
    for entry, content in archives:
        put(folder / entry["subdir"] / entry["filename"], content)
        listed = {key: value for key, value in entry.items() if key not in ("filename", "source")}
        listed.update(build_number=0, size=len(content), md5=hashlib.md5(content).hexdigest())
        listed.update({"sha256": hashlib.sha256(content).hexdigest()} if sha256 else {})
        indexes[entry["subdir"]]["packages.conda" if entry["filename"].endswith(".conda") else "packages"][
            entry["filename"]
        ] = listed
    for subdir, index in indexes.items():
        put(folder / subdir / "repodata.json", json.dumps(index))
