"""Reads the state and the remembered request as version 0.1 stored them. They are rewritten at the next change."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, TypedDict

from cudaenv.inside import placement
from cudaenv.model import schema, state
from cudaenv.model.desired import Build, Desired, Toolkit, nothing
from cudaenv.model.state import Repair, State, Wheel
from cudaenv.system import files
from cudaenv.system.secrets import redact, redact_words

ROOT = "opt/cudaenv"
FOLDERS = ("toolkits", "views", "built", "optimizer")
STORES = ("placed", "displaced", "given", "original")
# Format 1 has no checksums. These are of every hook that it wrote, with the lines that hold a path blanked.
HOOK_CHECKSUMS = frozenset(
    {
        "103:16adf8da",
        "108:bf11039a",
        "109:ce369288",
        "2698:8f958c71",
        "2718:ebcb5dc2",
        "2:b310c38c",
        "2:ce6737c9",
        "4165:31d7f3fa",
        "4182:9b343253",
        "5954:b89ddabc",
    }
)
EDITED = "edited"  # matches no file


class _Options(TypedDict, total=False):
    gpu: str
    driver: str
    optimizer: bool
    release: str
    builds: list[Build]


class _Request(TypedDict):
    toolkits: dict[str, Toolkit]
    wishes: _Options


class _Repair(TypedDict):
    package: str
    release: str
    witness: str
    checksum: int
    placed: list[str]
    displaced: list[str]


class _State(_Request):
    created: list[str]
    edited: list[str]
    wheels: dict[str, str]
    repair: _Repair | None


def read_desired(content: Any) -> Desired:
    """Convert the fields that both files have. Tokens that version 0.1 failed to remove go now."""
    old = schema.checked(content, _Request)
    for toolkit in old["toolkits"].values():
        toolkit["channel"], toolkit["source"] = redact(toolkit["channel"]), redact(toolkit["source"])
        for package in toolkit["packages"]:
            package["channel"] = redact(package["channel"])
    for build in old["wishes"].get("builds", []):
        build["options"] = redact_words(build["options"])
    return {**nothing(), **old["wishes"], "toolkits": old["toolkits"]}


def read_state(content: Any, prefix: Path, written: int) -> State:
    """Convert a state that was last written at the time `written`."""
    old = schema.checked(content, _State)
    new: State = {**state.empty(), **read_desired(content)}
    new["locked_release"] = old["wheels"].get("bitsandbytes", "")
    new["scripts"] = dict.fromkeys(old["edited"], "")
    new["folders"] = [name for name in old["created"] if (prefix / name).is_dir()]
    new["folders"] += [f"{ROOT}/{name}" for name in (*FOLDERS, *(f"optimizer/{store}" for store in STORES))]
    for name in (*old["created"], f"{ROOT}/startup.py"):
        if (prefix / name).is_file():
            text = (prefix / name).read_bytes()
            new["files"][name] = files.checksum(text) if hook_checksum(text) in HOOK_CHECKSUMS else EDITED
    for path in _stored_files(prefix / ROOT, old, written):
        new["files"][str(path.relative_to(prefix))] = files.checksum_of(path)
        new["folders"] += [str(path.parent.relative_to(prefix))] if path.parent.parent.name == "built" else []
    for name, version in old["wheels"].items():
        built = sorted((prefix / ROOT).glob(f"built/{name.replace('-', '_')}-{version}-*.whl"))
        new["wheels"][name] = Wheel(
            version=version,  # empty if the installer was killed
            site=_site(prefix, name),
            built_from=files.checksum_of(built[0]) if built else "",
            missed_by=[],
            installed_before=written if version else written + 600 * 10**9,
        )
    if repair := old["repair"]:
        new["repair"] = Repair(
            package=repair["package"],
            release=repair["release"],
            release_marker=repair["witness"],
            checksum=repair["checksum"],
            placed={name: placement.checksum(f"{prefix}/{ROOT}/optimizer/placed/{name}") for name in repair["placed"]},
            displaced=repair["displaced"],
            hand_placed=[],
        )
    return new


def hook_checksum(text: bytes) -> str:
    return files.checksum(re.sub(rb"""(?m)^.*[\s=]'?/.*$""", b"/", text))


def _stored_files(root: Path, old: _State, written: int) -> list[Path]:
    """Return the build results and binaries that the state accounts for."""
    found = [root / "pending", root / "busy"]  # left by a killed command
    if old["repair"]:
        found.append(root / f"optimizer/given/{old['repair']['release']}.so")
    for build in old["wishes"].get("builds", []):
        name = re.sub(r"(\.git)?([@#].*)?$|\.(zip|tgz|tar(\.\w+)?)$", "", os.path.basename(build["source"].rstrip("/")))
        results = (root / "built" / name / file for file in files.listdir(root / "built" / name) if ".so" in file)
        found += [path for path in results if path.lstat().st_mtime_ns <= written]
    for name in old["wheels"]:
        found += root.glob(f"built/{name.replace('-', '_')}-*.whl")
    return [path for path in found if path.is_file()]


def _site(prefix: Path, name: str) -> str:
    """Return the folder of installed packages that holds `name`. The env's Python is not asked: it may be broken."""
    sites = sorted([*prefix.glob("lib/python3*/*-packages"), *prefix.glob("local/lib/python3*/dist-packages")])
    pattern = re.compile(rf"{name.replace('-', '[-_.]')}-.*\.dist-info", re.IGNORECASE)
    holding = [site for site in sites if any(map(pattern.fullmatch, files.listdir(site)))]
    return str((holding or sites or [prefix])[-1].relative_to(prefix))
