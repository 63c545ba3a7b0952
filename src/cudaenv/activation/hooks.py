"""The files that lead to activation: shell hooks, blocks in a venv's scripts, and Python's start-up hook."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cudaenv import events
from cudaenv.activation import fish, sh, variables
from cudaenv.model import ownership
from cudaenv.model.prefix import Prefix, in_the_way
from cudaenv.model.state import State
from cudaenv.probe.python import Env
from cudaenv.system import files, process

HEADER = "# Written by cudaenv (hook format 2). `cudaenv sync` rewrites it; `cudaenv remove --all` removes it.\n"
BEGIN, END = "# >>> cudaenv >>>", "# <<< cudaenv <<<"
BLOCK = re.compile(f"\n{BEGIN}\n.*?\n{END}\n".encode(), re.DOTALL)
GITIGNORE = ".gitignore"
RUN = "etc/cudaenv/run"
NVCC_LINK, NVCC_TARGET = "bin/nvcc", "../opt/cudaenv/current/bin/nvcc"
STARTUP_SCRIPTS = ("startup", "libraries", "placement")
# A venv reads each .pth file twice. `uv run --with` reads it from another env, so the prefix is sought on sys.path too.
# The loader keeps bytecode, as an import does; its public name would cost the import of importlib.
PTH_CODE = """\
try:
 for p in [sys.prefix, *(os.path.abspath(s + '/../../..') for s in sys.path[::-1])]:
  if os.path.exists(p + '/opt/cudaenv/startup.py') and (p == sys.prefix or os.path.exists(p + '/pyvenv.cfg')):
   from _frozen_importlib_external import SourceFileLoader as L
   exec(L('s', p + '/opt/cudaenv/startup.py').get_code('s'), {'__name__': 'cudaenv_startup', 'prefix': p, 'Loader': L})
   break
except Exception: pass"""
# One line, as .pth files require. It must not raise even when opt/cudaenv is gone.
PTH = (
    f"import os, sys; os.environ.get({variables.SWITCH!r}) == '0'"
    " or 'CudaenvHook' in repr(list(map(type, sys.meta_path)))"
    f" or exec({PTH_CODE!r}, {{'os': os, 'sys': sys}})\n"
)


def _conda_hook(suffix: str, verb: str = "activate") -> str:
    return f"etc/conda/{verb}.d/cudaenv{suffix}"


def _shell_hooks(prefix: Prefix, state: State) -> dict[str, str]:
    """Return the shell files that a prefix should have, by their path in it."""
    found = {RUN: sh.run_script(prefix.path, HEADER)}
    if prefix.python or (prefix.path / "conda-meta").is_dir():  # a plain folder is never left
        found[variables.BASH_HOOK] = HEADER + sh.bash_script_hook()
    for shell in (sh, fish):
        on, off = (f"etc/cudaenv/{verb}{shell.SUFFIX}" for verb in ("activate", "deactivate"))
        found[on] = HEADER + shell.activate(prefix.path)
        found[off] = HEADER + shell.deactivate()
        if not prefix.is_venv:
            for verb, code in (
                ("activate", shell.source("CONDA_PREFIX", prefix.path, on)),
                ("deactivate", shell.deactivate_for_conda(prefix.path)),
            ):
                name = _free_name(prefix, state, _conda_hook(shell.SUFFIX, verb), HEADER + code)
                found[name] = HEADER + code
    return found


def _free_name(prefix: Prefix, state: State, name: str, text: str) -> str:
    """Return `name`, or another if the user has a file of that name. conda and Python run every file in the folder."""
    stem, suffix = os.path.splitext(name)
    other, path = f"{stem}-hook{suffix}", prefix.path / name
    is_taken = name not in state["files"] and os.path.lexists(path) and not _holds(path, os.fsencode(text))
    return other if is_taken or other in state["files"] else name


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _to_write(prefix: Prefix, state: State, wanted: dict[str, str]) -> dict[str, bytes]:
    """Return those of the `wanted` files that are missing, out of date or unrecorded. One that was edited stays."""
    found = {}
    for name, text in wanted.items():
        path, content = prefix.path / name, os.fsencode(text)
        if _holds(path, content):
            if state["files"].get(name) != files.checksum(content):
                found[name] = content
        elif not os.path.lexists(path) or ownership.owns_file(prefix, state, name):
            found[name] = content
        elif name in state["files"]:
            events.listener.warn(
                f"{path} was edited, so it stays as it is. To renew it, delete it and run `cudaenv sync`"
            )
        else:
            raise in_the_way(path)
    return found


def shell_files(prefix: Prefix, state: State, made_prefix: bool = False) -> dict[str, bytes]:
    """Return the shell hooks that have to be written."""
    found = _to_write(prefix, state, _shell_hooks(prefix, state))
    if made_prefix and not prefix.python and not os.path.lexists(prefix.path / GITIGNORE):
        found[GITIGNORE] = b"*\n"  # some launchers refuse to run in a checkout with untracked files
    return found


def can_hook_python(prefix: Prefix, env: Env | None) -> bool:
    return env is not None and prefix.contains(env.site)


def startup_files(prefix: Prefix, state: State, env: Env | None) -> dict[str, bytes]:
    """Return the files of Python's start-up hook that have to be written."""
    if not (env and can_hook_python(prefix, env)):
        return {}
    wanted = {_free_name(prefix, state, prefix.relative(env.site / "cudaenv.pth"), PTH): PTH}
    for script in (f"{name}.py" for name in STARTUP_SCRIPTS):
        wanted[prefix.relative(prefix.root / script)] = (process.INSIDE / script).read_text(encoding="utf-8")
    return _to_write(prefix, state, wanted)


def lacks_nvcc_link(prefix: Prefix, state: State) -> bool:
    """Return whether a venv needs NVCC_LINK. `uv run` and `poetry run` put the venv's bin on PATH, and run no hook."""
    path = prefix.path / NVCC_LINK
    is_copy = not path.is_symlink() and ownership.owns_file(prefix, state, NVCC_LINK)
    has_nvcc = any((prefix.toolkit(minor) / variables.NVCC).exists() for minor in state["toolkits"])
    return prefix.is_venv and has_nvcc and (is_copy or not os.path.lexists(path))


def without_blocks(text: bytes) -> bytes:
    return BLOCK.sub(b"", text)


def scripts_with_blocks(prefix: Prefix) -> list[str]:
    paths = {shell.VENV_SCRIPT: prefix.path / shell.VENV_SCRIPT for shell in (sh, fish)}
    return [name for name, path in paths.items() if path.is_file() and BLOCK.search(path.read_bytes())]


def venv_scripts(prefix: Prefix) -> dict[str, bytes]:
    """Return a venv's activate scripts that have to change, with our two blocks: in `deactivate`, and at the end."""
    found = {}
    for shell in (sh, fish) if prefix.is_venv else ():
        if (script := prefix.path / shell.VENV_SCRIPT).is_file():
            on, off = (
                shell.source("VIRTUAL_ENV", prefix.path, f"etc/cudaenv/{verb}{shell.SUFFIX}")
                for verb in ("activate", "deactivate")
            )
            present = script.read_bytes()
            text = without_blocks(present)
            if start := re.search(shell.VENV_FUNCTION, text, re.MULTILINE):  # sh cannot wrap a function
                leave = _block(off + shell.resume_conda(_conda_hook(shell.SUFFIX)))
                text = text[: start.end()] + leave + text[start.end() :]
            if (text := text + _block(on)) != present:
                found[shell.VENV_SCRIPT] = text
    return found


def _block(code: str) -> bytes:
    return os.fsencode(f"\n{BEGIN}\n{code}{END}\n")
