"""`cudaenv.lock`: exact packages by channel name. It holds no host, path, token or time."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from cudaenv.errors import CudaenvError
from cudaenv.model import state
from cudaenv.model.platform import PLATFORM
from cudaenv.model.state import Toolkit
from cudaenv.model.versions import dotted, numbers, parse_cuda
from cudaenv.model.wants import Request
from cudaenv.project import manifest
from cudaenv.system import files
from cudaenv.system.secrets import redact

FORMAT = 1
HEADER = "# Written by `cudaenv lock`. Edit cudaenv.toml instead.\n"
CUSTOM = "custom"  # stands for the URL in cudaenv.toml


class Lock(NamedTuple):
    toolkits: dict[str, Toolkit]
    optimizer: str  # the bitsandbytes that cudaenv chose, if it did


def _renamed(toolkit: Toolkit, names: dict[str, str]) -> Toolkit:
    def new(name: str) -> str:
        return names.get(name, name)

    packages = [package | {"channel": new(package["channel"])} for package in toolkit["packages"]]
    return toolkit | {"channel": new(toolkit["channel"]), "source": new(toolkit["source"]), "packages": packages}


def write(path: Path, lock: Lock) -> bool:
    import tomli_w

    toolkits = []
    for minor in sorted(lock.toolkits, key=numbers):
        channel = lock.toolkits[minor]["channel"]
        toolkit = _renamed(lock.toolkits[minor], {channel: CUSTOM} if "://" in channel else {})
        packages = [dict(sorted(package.items())) for package in sorted(toolkit["packages"], key=lambda p: p["name"])]
        toolkits.append(dict(sorted({**toolkit, "packages": packages}.items())))
    content = {"format": FORMAT, "platform": PLATFORM.subdir, "optimizer": lock.optimizer, "toolkits": toolkits}
    return files.write(path, HEADER + tomli_w.dumps(content))


def read(path: Path, requests: dict[str, Request]) -> Lock:
    if not path.exists():
        return Lock({}, "")
    toolkits = {}
    try:
        content = manifest.load(path, FORMAT)
        for toolkit in content["toolkits"]:
            if not state.is_toolkit(toolkit):
                raise ValueError("a toolkit lacks a field")
            for package in toolkit["packages"]:
                named = re.fullmatch(r"[\w-]+(/label/[\w.-]+)?", package["channel"])
                if not (state.is_usable(package) and package["sha256"] and named):
                    raise ValueError(f"the entry for {package['name']} is not valid")
            minor = dotted(parse_cuda(toolkit["version"])[:2])
            url = redact(requests[minor].channel).rstrip("/") if minor in requests else ""
            toolkits[minor] = _renamed(toolkit, {CUSTOM: url} if "://" in url else {})
        return Lock(toolkits, str(content["optimizer"]))
    except (CudaenvError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, CudaenvError) and error.code == "newer-format":
            raise
        hint = "restore it from version control, or delete it and run `cudaenv lock`"
        raise CudaenvError(
            "bad-lock", f"{path.name} is damaged", hint, getattr(error, "cause", "") or str(error)
        ) from None
