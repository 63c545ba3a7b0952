"""Installing and removing wheels with the user's pip or uv, and so with the user's index settings."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.probe.python import Env
from cudaenv.system import dirs, files, locks, process
from cudaenv.system.secrets import redact


def pip(env: Env) -> list[str]:
    """The env's own pip, or ours aimed at the env."""
    if "pip" in env.packages:
        return process.module_command(env.python, "pip")
    return [*process.module_command(sys.executable, "pip"), "--python", str(env.python)]


def run(env: Env, verb: str, *arguments: str, offline: bool = False) -> None:
    uv = shutil.which("uv")
    if uv and "pip" not in env.packages:
        command = [uv, "pip", verb, "--python", str(env.python), *["--offline"] * offline]
    else:
        command = [*pip(env), verb, "--disable-pip-version-check", "--no-input"]
        command += ["--yes"] if verb == "uninstall" else ["--no-index"] * offline
    lock = env.python.parents[1] / ".lock"  # uv's, which it leaves behind
    tidy = command[0] == uv and not lock.exists()
    try:
        result = process.run([*command, *arguments])
    finally:
        if tidy:
            lock.unlink(missing_ok=True)
    if result.returncode:
        names = " ".join(word for word in arguments if word[0] not in "-/")
        hint = (
            "run the command once with a network" if offline else "check that release's name, and pip's index settings"
        )
        raise CudaenvError("installer", f"could not {verb} {names}", hint, redact(process.output_tail(result, 2)))


def cached(release: str) -> Path:
    return dirs.cache_dir() / "wheels" / f"bitsandbytes-{release}"


def fetch(env: Env, release: str, offline: bool) -> Path:
    """The release's own package folder, unpacked in the cache."""
    folder = cached(release)
    if not folder.is_dir():
        with locks.held(dirs.cache_dir() / "locks" / folder.name, "the package cache"):
            if not folder.is_dir():
                with events.listener.step(f"Fetching bitsandbytes {release}"), files.replacing(folder) as target:
                    options = ["--no-deps", "--only-binary=:all:", "--target", str(target)]
                    run(env, "install", *options, f"bitsandbytes=={release}", offline=offline)
    return folder / "bitsandbytes"
