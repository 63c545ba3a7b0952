"""`cudaenv.lock`: exact packages by channel name. It holds no host, path, token or time."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TypedDict

from cudaenv.errors import CudaenvError
from cudaenv.model import schema
from cudaenv.model.desired import Desired, Toolkit, as_named, is_usable, nothing
from cudaenv.model.platform import PLATFORM
from cudaenv.model.versions import dotted, numbers, parse_cuda
from cudaenv.project import manifest
from cudaenv.system.secrets import redact

FORMAT = 1
HEADER = "# Written by `cudaenv lock`. Edit cudaenv.toml instead.\n"
CUSTOM = "custom"  # stands for the URL in cudaenv.toml


class _Lock(TypedDict):
    toolkits: list[Toolkit]
    optimizer: str


def _renamed(toolkit: Toolkit, names: dict[str, str]) -> Toolkit:
    def new(name: str) -> str:
        return names.get(name, name)

    packages = [package | {"channel": new(package["channel"])} for package in toolkit["packages"]]
    return toolkit | {"channel": new(toolkit["channel"]), "source": new(toolkit["source"]), "packages": packages}


def serialized(locked: dict[str, Toolkit], release: str) -> bytes:
    """Return the file for these toolkits, and for the bitsandbytes release that cudaenv installed, if any."""
    import tomli_w

    toolkits = []
    for minor in sorted(locked, key=numbers):
        channel = locked[minor]["channel"]
        toolkit = _renamed(as_named(locked[minor]), {channel: CUSTOM} if "://" in channel else {})
        packages = [dict(sorted(package.items())) for package in sorted(toolkit["packages"], key=lambda p: p["name"])]
        toolkits.append(dict(sorted({**toolkit, "packages": packages}.items())))
    content = {"format": FORMAT, "platform": PLATFORM.subdir, "optimizer": release, "toolkits": toolkits}
    return (HEADER + tomli_w.dumps(content)).encode()


def read(path: Path, requests: dict[str, Toolkit]) -> Desired:
    """Return the locked toolkits and release. `requests` are the toolkits of cudaenv.toml, which has the URLs."""
    if not path.exists():
        return nothing()
    toolkits = {}
    try:
        content = schema.checked(manifest.load(manifest.read_bytes(path), path, FORMAT), _Lock)
        for toolkit in content["toolkits"]:
            for package in toolkit["packages"]:
                named = re.fullmatch(r"[\w-]+(/label/[\w.-]+)?", package["channel"])
                if not (is_usable(package) and package["sha256"] and named):
                    raise ValueError(f"the entry for {package['name']} is not valid")
            minor = dotted(parse_cuda(toolkit["version"])[:2])
            url = redact(requests[minor]["channel"]).rstrip("/") if minor in requests else ""
            toolkits[minor] = _renamed(toolkit, {CUSTOM: url} if "://" in url else {})
        return nothing() | {"toolkits": toolkits, "locked_release": content["optimizer"]}
    except (CudaenvError, ValueError) as error:
        if isinstance(error, CudaenvError) and error.code == "newer-format":
            raise
        hint = "restore it from version control, or delete it and run `cudaenv lock`"
        raise CudaenvError(
            "bad-lock", f"{path.name} is damaged", hint, getattr(error, "cause", "") or str(error)
        ) from None
