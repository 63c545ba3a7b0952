"""Which running processes use a toolkit, so that it is not taken from under them."""

from __future__ import annotations

import os
import re
import shlex

from cudaenv.activation.variables import SEARCHES, SETTINGS, VIEW
from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.probe import processes

SHELLS = ("bash", "dash", "fish", "sh", "zsh")
SHOWN, COMMAND_WIDTH = 5, 80


def check_unused(prefix: Prefix, minor: str) -> None:
    """Raise if a process on this machine uses the toolkit."""
    if found := users(prefix, minor):
        names = [f"process {process} ({_shown_command(process)})" for process in found[:SHOWN]]
        more = f" and {len(found) - SHOWN} more" if len(found) > SHOWN else ""
        raise CudaenvError(
            "in-use",
            f"CUDA {minor} in {prefix} is in use by {', '.join(names)}{more}",
            "wait for that to end, or stop it, then run the command again",
            "it would lose its libraries and its nvcc",
        )


def _shown_command(process: int) -> str:
    """Return the program and its script. Later words are left out, since they can hold a token."""
    program, *rest = processes.command(process)
    script = [word for word in rest[:2] if word.endswith((".py", ".sh"))] or (rest[:2] if rest[:1] == ["-m"] else [])
    return shlex.join([os.path.basename(program.partition(" ")[0]), *script])[:COMMAND_WIDTH]


def users(prefix: Prefix, minor: str) -> list[int]:
    """Return the processes that have loaded one of the toolkit's files, or were started with it and may do so."""
    folders = tuple(f"{os.path.realpath(folder)}/" for folder in (prefix.toolkit(minor), prefix.view(minor)))
    me = os.getpid()
    # These have the toolkit's variables only because they started this command, or are a part of it.
    asking = {*processes.ancestors(me), *processes.pipeline(me)}
    found = []
    for process in processes.ids():
        maps = processes.read(process, "maps")
        has_loaded = any(folder in maps for folder in folders)
        may_load = process not in asking and _was_given(process, folders) and not _is_interactive_shell(process)
        if (has_loaded or may_load) and me not in (process, *processes.ancestors(process)):
            found.append(process)
    return found


def _was_given(process: int, folders: tuple[str, ...]) -> bool:
    """Return whether a process's variables name the toolkit, or Python's start-up hook holds its view open."""
    variables = processes.variables(process)
    names = (VIEW, *SETTINGS, *(search.name for search in SEARCHES))
    entries = [entry for name in names for entry in variables.get(name, "").split(":")]
    views = {match[0] for entry in entries if (match := re.match(r".*/opt/cudaenv/(current|views/[^/]+)", entry))}
    paths = [*map(os.path.realpath, views), *processes.open_files(process).values()]
    return any(f"{path}/".startswith(folders) for path in paths)


def _is_interactive_shell(process: int) -> bool:
    """Return whether a process is a shell with no script. What it was started with says nothing of what it has now."""
    program, *words = processes.command(process)
    runs_nothing = all(word.startswith("-") and word != "-c" for word in words)
    return os.path.basename(program).lstrip("-") in SHELLS and runs_nothing
