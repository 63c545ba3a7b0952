"""The distributions that we install into the env, each recorded so that it can be taken out."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote

from cudaenv import events
from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.model.versions import numbers
from cudaenv.optimizer import package, rules, wheels
from cudaenv.optimizer.package import NAME, Copy
from cudaenv.probe import python
from cudaenv.probe.python import Env
from cudaenv.system import files

FIRST_TORCH_FOR_NUMPY_2 = (2, 3)
FIRST_TRITON_DECLARING_ALL = (3, 3)


def lacking(env: Env, release: str) -> list[str]:
    known, triton = rules.of(release), env.distributions.get("triton")
    careless = triton is not None and numbers(triton.version) < FIRST_TRITON_DECLARING_ALL
    return [name for name in known.imports + known.triton_imports * careless if name not in env.distributions]


def check_replaceable(env: Env, copy: Copy) -> None:
    installer = copy.info / "INSTALLER" if copy.info else None
    if not installer or not os.path.samefile(copy.folder.parent, env.site):
        message = f"Python imports bitsandbytes from {copy.folder}, ahead of anything installed in the env"
        raise CudaenvError("bnb-source-shadow", message, "remove that copy or leave its folder, then try again")
    if installer.is_file() and installer.read_text().strip() == "conda":
        raise CudaenvError("conda-owned", "this bitsandbytes is a conda package", "change its release with conda")


def _install(prefix: Prefix, state: State, env: Env, names: list[str], specs: list[str], offline: bool) -> None:
    state["wheels"].update(dict.fromkeys(names, ""))
    prefix.write(state)
    with events.listener.step(f"Installing {', '.join(names)}"):
        wheels.run(env, "install", *specs, offline=offline)
    found = python.distributions(env.site)
    state["wheels"].update({name: found[name].version for name in names if name in found})
    prefix.write(state)


@contextmanager
def trial(prefix: Prefix, state: State, env: Env, names: list[str], specs: list[str], offline: bool) -> Iterator[None]:
    """Install `specs`, which bring the distributions `names` and change nothing else. Undo that if the block fails."""
    before = python.distributions(env.site)
    ours = {name: state["wheels"][name] for name in names if name in state["wheels"]}
    # The user's own is kept until `remove --all`; an earlier one of ours only until the block ends.
    kept = {name: _kept(prefix, name, "previous" if name in ours else "original") for name in names}
    for name in before.keys() & names:
        _keep_files(before[name].info, kept[name])
    try:
        _install(prefix, state, env, names, specs, offline)
        yield
    except BaseException:
        _uninstall(prefix, state, env, kept)
        state["wheels"].update(ours)
        prefix.write(state)
        raise
    files.remove(package.store(prefix) / "previous")


def import_specs(env: Env, names: list[str]) -> list[str]:
    """How to ask for bitsandbytes' imports, none of which brings more than numpy, so that numpy suits torch."""
    assert env.torch
    numpy = env.distributions.get("numpy")
    limit = f"=={numpy.version}" if numpy else "<2" * (numbers(env.torch.version) < FIRST_TORCH_FOR_NUMPY_2)
    return ["--only-binary=:all:", *(name for name in names if name != "numpy"), f"numpy{limit}"]


def remove_all(prefix: Prefix, state: State, env: Env, only_unfinished: bool = False) -> None:
    names = [name for name, version in state["wheels"].items() if not (only_unfinished and version)]
    if names:
        _uninstall(prefix, state, env, {name: _kept(prefix, name, "original") for name in names})


def _kept(prefix: Prefix, name: str, kind: str) -> Path:
    return package.store(prefix) / kind / name


def _keep_files(info: Path, folder: Path) -> None:
    """Hard-link an installed distribution's files into `folder`, so that it can be put back without a network."""
    files.remove(folder)
    with files.replacing(folder) as temporary, (info / "RECORD").open(newline="", encoding="utf-8") as record:
        temporary.mkdir()
        for name in (row[0] for row in csv.reader(record) if row):
            if (info.parent / name).is_file():
                files.link_or_copy(info.parent / name, temporary / quote(name, safe=""))


def _uninstall(prefix: Prefix, state: State, env: Env, kept: dict[str, Path]) -> None:
    """Remove the distributions that are still as we installed them, and put back what they replaced."""
    found = python.distributions(env.site)
    ours = [name for name in kept if name in found and state["wheels"].get(name) in ("", found[name].version)]
    if whole := [name for name in ours if (found[name].info / "RECORD").is_file()]:
        with events.listener.step(f"Removing {', '.join(whole)}"):
            wheels.run(env, "uninstall", *whole)
    for name, folder in kept.items():
        if state["wheels"].get(name) == "" and name == NAME and name not in whole:
            # An installer that was killed leaves files that no RECORD lists.
            for path in (env.site / name, *([found[name].info] if name in found else [])):
                files.remove(path)
        if name in ours or name not in found:
            for stored in files.listdir(folder):
                files.link_or_copy(folder / stored, env.site / unquote(stored))
        state["wheels"].pop(name, None)
    prefix.write(state)
    for folder in kept.values():
        files.remove(folder)
