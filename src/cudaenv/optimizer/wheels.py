"""Fetching wheels with the user's pip or uv, and so with the user's index settings."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cudaenv import events
from cudaenv.errors import OptimizerError
from cudaenv.optimizer.package import NAME
from cudaenv.probe import installed, python
from cudaenv.probe.python import Env
from cudaenv.system import cache_entries, process
from cudaenv.system.secrets import hide


def pip(env: Env) -> list[str]:
    """Return the env's own pip, or ours aimed at the env."""
    if "pip" in env.packages:
        return process.module_command(env.python, "pip")
    return [*process.module_command(sys.executable, "pip"), "--python", str(env.python)]


def uv_of(env: Env) -> str | None:
    """Return uv, if it is the env's installer."""
    return None if "pip" in env.packages else shutil.which("uv")


def install_command(env: Env, *requirements: str) -> str:
    """Return the command with which a user installs these into the env."""
    if uv_of(env):
        return shlex.join(["uv", "pip", "install", "--python", str(env.python), *requirements])
    return process.shown([*pip(env), "install", *requirements]).removeprefix("$ ")


def _install(env: Env, arguments: Sequence[str], what: str, offline: bool) -> None:
    """Run the installer. `arguments` must send the files elsewhere than into the env."""
    if uv := uv_of(env):
        command = [uv, "pip", "install", "--python", str(env.python), *(["--offline"] if offline else [])]
    else:
        # Without --ignore-installed, pip would uninstall the env's copy.
        command = [*pip(env), "install", "--disable-pip-version-check", "--no-input", "--no-compile", "--no-user"]
        command += ["--ignore-installed", "--no-warn-script-location", *(["--no-index"] if offline else [])]
    result = process.run([*command, *arguments])
    if result.returncode:
        hint = "check that release's name, and pip's index settings"
        if offline:
            hint = "run the command once with a network"
        raise OptimizerError("installer", f"could not install {what}", hint, hide(process.output_tail(result, 2)))


def install_aside(env: Env, name: str, arguments: Sequence[str], folder: Path, offline: bool) -> Path:
    """Install for the env's Python, but under `folder`. Return the .dist-info of the distribution `name`."""
    with events.listener.step(f"Installing {name}"):
        _install(env, ["--prefix", str(folder), *arguments], name, offline)
    if found := python.distributions_under(folder).get(name):
        return found.info
    raise OptimizerError("installer", f"the installer did not deliver {name}", "check pip's and uv's settings")


def unpacked(env: Env, entry: str, name: str, requirement: str, offline: bool, only_wheels: bool = False) -> Path:
    """Return the cache's folder `entry`, which holds the distribution `name` without its dependencies."""

    def is_whole(folder: Path) -> bool:
        found = python.distributions(folder).get(name)
        if found is None or not (found.info / "RECORD").is_file():
            return False
        return not any(path.is_relative_to(folder / name) for path in installed.changed_files(found.info))

    with cache_entries.lock(Path(entry).name):
        folder = cache_entries.find(entry, is_whole)
        if folder is None:
            folder, what = cache_entries.claim_empty(entry), requirement.replace("==", " ")
            arguments = ["--no-deps", *(["--only-binary=:all:"] if only_wheels else []), "--target", str(folder)]
            try:
                with events.listener.step(f"Fetching {what}"):
                    _install(env, [*arguments, requirement], what, offline)
            except OptimizerError:
                cache_entries.discard(folder)
                raise
    return folder


def fetch(env: Env, release: str, offline: bool) -> Path:
    """Return the package folder of a release of bitsandbytes, unpacked in the cache."""
    return unpacked(env, f"wheels/{NAME}-{release}", NAME, f"{NAME}=={release}", offline, only_wheels=True) / NAME
