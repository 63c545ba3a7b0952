"""The files outside `opt/cudaenv` that lead to activation, and their removal."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from cudaenv.activation import fish, sh
from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.system import files, process

HEADER = "# Written by cudaenv (hook format 1). `cudaenv sync` rewrites it; `cudaenv remove --all` removes it.\n"
BEGIN, END = "# >>> cudaenv >>>", "# <<< cudaenv <<<"
BLOCK = re.compile(f"\n{BEGIN}\n.*?\n{END}\n".encode(), re.DOTALL)
# One line, as .pth files require. It must not raise even when opt/cudaenv is gone.
PTH = (
    "import sys; exec(\"try:\\n with open(sys.prefix + '/opt/cudaenv/startup.py', 'rb') as f: s = f.read()"
    "\\n exec(s, {'__name__': 'cudaenv_startup'})\\nexcept Exception: pass\", {'sys': sys})\n"
)


def scripts(prefix: Prefix) -> dict[str, str]:
    """The shell files that we own, by their path in the prefix."""
    found = {}
    for shell in (sh, fish):
        on, off = (f"etc/cudaenv/{verb}{shell.SUFFIX}" for verb in ("activate", "deactivate"))
        found[on] = HEADER + shell.activate(prefix.path)
        found[off] = HEADER + shell.deactivate()
        if not prefix.is_venv:
            found[_conda_hook(shell.SUFFIX)] = HEADER + shell.source(prefix.path / on)
            found[_conda_hook(shell.SUFFIX, "deactivate")] = HEADER + shell.source_if_active(
                prefix.path, prefix.path / off
            )
    return found


def _conda_hook(suffix: str, verb: str = "activate") -> str:
    return f"etc/conda/{verb}.d/cudaenv{suffix}"


def venv_scripts(prefix: Prefix) -> dict[str, bytes]:
    """A venv's activate scripts with our two blocks: one in `deactivate`, which sh cannot wrap, and one at the end."""
    found = {}
    for shell in (sh, fish) if prefix.is_venv else ():
        if (script := prefix.path / shell.VENV_SCRIPT).is_file():
            on, off = (prefix.path / f"etc/cudaenv/{verb}{shell.SUFFIX}" for verb in ("activate", "deactivate"))
            text = BLOCK.sub(b"", script.read_bytes())
            if start := re.search(shell.VENV_FUNCTION, text, re.MULTILINE):
                leave = _block(shell.source(off) + shell.resume_conda(_conda_hook(shell.SUFFIX)))
                text = text[: start.end()] + leave + text[start.end() :]
            found[shell.VENV_SCRIPT] = text + _block(shell.source(on))
    return found


def _block(code: str) -> bytes:
    return os.fsencode(f"\n{BEGIN}\n{code}{END}\n")


def stale(prefix: Prefix) -> list[str]:
    """Hooks that are missing, or were written for another path."""
    wanted: dict[str, str | bytes] = {**scripts(prefix), **venv_scripts(prefix)}
    paths = {name: prefix.path / name for name in wanted}
    return [
        name for name, path in paths.items() if not path.is_file() or path.read_bytes() != os.fsencode(wanted[name])
    ]


def install(prefix: Prefix, state: State, site: Path | None) -> bool:
    """Write the hooks, with the start-up hook in `site` if given. Each change is recorded before it is made."""
    owned = scripts(prefix)
    if "." in state["created"] and not prefix.python:
        owned[".gitignore"] = "*\n"  # some launchers refuse to run in a checkout with untracked files
    changed = False
    if site:
        changed |= files.write(prefix.root / "startup.py", (process.INSIDE / "startup.py").read_bytes())
        owned[os.path.relpath(os.path.realpath(site / "cudaenv.pth"), os.path.realpath(prefix.path))] = PTH
    edited = venv_scripts(prefix)
    for name in owned:
        absent = [str(path) for path in reversed(Path(name).parents) if not (prefix.path / path).exists()]
        state["created"] += [entry for entry in (*absent, name) if entry not in state["created"]]
    state["edited"] += [name for name in edited if name not in state["edited"]]
    changed |= prefix.write(state)
    contents: dict[str, str | bytes] = {**owned, **edited}
    for name, content in contents.items():
        changed |= files.write(prefix.path / name, content)
    for name in state["created"]:
        if name.endswith(".pth") and name not in owned and (prefix.path / name).exists():
            files.remove(prefix.path / name)
            changed = True
    return changed


def remove(prefix: Prefix, state: State) -> None:
    """Undo every recorded change. A folder of ours that has gained other files stays."""
    sweep(prefix, state)
    for path in (prefix.path / name for name in state["edited"]):
        if path.is_file():
            files.write(path, BLOCK.sub(b"", path.read_bytes()))
    for path in (prefix.path / name for name in reversed(state["created"])):
        with suppress(OSError):
            (os.rmdir if path.is_dir() else os.unlink)(path)


def sweep(prefix: Prefix, state: State) -> None:
    """Remove the half-written files that a killed process left beside the hooks."""
    for name in (*state["created"], *state["edited"]):
        files.remove_temporaries(prefix.path / name)
