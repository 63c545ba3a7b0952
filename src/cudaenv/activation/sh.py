"""Activation for sh, bash and zsh. The scripts start no process, print nothing and survive `set -eu`."""

from __future__ import annotations

import os
from pathlib import Path
from shlex import quote

from cudaenv.activation import sh_functions, sh_watch
from cudaenv.activation.variables import BASH_ENV, BASH_ENV_VALUE, BASH_HOOK, PREFIX, SET, SHELL, old

SUFFIX = ".sh"
VENV_SCRIPT = "bin/activate"
VENV_FUNCTION = rb"^deactivate *\(\) *\{.*\n"


def deactivate() -> str:
    return f"{sh_functions.for_undoing()}_cudaenv_undo\n{sh_watch.STOP}"


def deactivate_for_conda(prefix: Path) -> str:
    """Return conda's hook. conda goes on to set a PATH that it worked out earlier, so the watch has to stay."""
    is_active = f'[ "${{{PREFIX}-}}" = {quote(str(prefix))} ] || [ "${{{PREFIX}-}}" -ef "${{CONDA_PREFIX-}}" ]'
    return f"{sh_functions.everything()}if {is_active}; then _cudaenv_undo; fi\n{sh_watch.START}"


def activate(prefix: Path, view: Path | None = None) -> str:
    """Return the activation script. Without `view`, it takes the selected one, and an interactive shell follows it."""
    choose, follow = f"_ce_view={quote(str(view))}\n", ""
    if view is None:
        choose = """\
# This file may belong to a copy of the prefix, or to one that was moved.
_ce_file="${_ce_file:-${BASH_SOURCE-$0}}"
case "$_ce_file" in /*) ;; *) _ce_file="${PWD-}/$_ce_file" ;; esac
_ce_view="${_ce_file%/etc/cudaenv/activate.sh}"
if [ -d "$_ce_view/opt/cudaenv" ] && ! [ "$_ce_view" -ef "$_ce_prefix" ]; then _ce_prefix="$_ce_view"; fi
_ce_view=none
if [ -r "$_ce_prefix/opt/cudaenv/current/version" ]; then
    IFS= read -r _ce_view < "$_ce_prefix/opt/cudaenv/current/version"
fi
_ce_view="$_ce_prefix/opt/cudaenv/views/$_ce_view"
"""
        follow = f"""\
    case $- in *i*) export {SHELL}=$$ ;; esac
    if [ -r "$_ce_prefix/{BASH_HOOK}" ]; then _cudaenv_set {BASH_ENV} "" {quote(BASH_ENV_VALUE)}; fi
"""
    return f"""\
{sh_functions.everything()}_cudaenv_undo
_ce_prefix={quote(str(prefix))}
{choose}if [ -r "$_ce_view/version" ]; then
    # conda takes only one of two entries for its env off PATH again, so its own is left to serve.
    if [ "${{CONDA_PREFIX-}}" -ef "$_ce_prefix" ]; then _cudaenv_enter "$_ce_prefix" "$_ce_view" conda
    else _cudaenv_enter "$_ce_prefix" "$_ce_view"; fi
{follow}fi
unset _ce_file _ce_prefix _ce_view
{sh_watch.START}"""


def bash_script_hook() -> str:
    """Return what a bash script reads first in an activated env: the user's own BASH_ENV, then the watch."""
    return f"""\
if [[ ${{{old(BASH_ENV)}-}} = {SET}?* ]]; then
    eval "_ce_users_file=\\"${{{old(BASH_ENV)}#{SET}}}\\""  # bash expands BASH_ENV in the same way
    if [[ -e $_ce_users_file ]]; then . "$_ce_users_file"; fi
    unset _ce_users_file
fi
{sh_functions.everything()}{sh_watch.START}"""


def run_script(prefix: Path, header: str) -> str:
    """Return `cudaenv run` as a script. dash would drop exported functions, such as Lmod's, so it prefers bash."""
    return f"""\
#!{"/bin/bash -p" if os.path.exists("/bin/bash") else "/bin/sh"}
{header}{sh_functions.everything()}_ce_prefix={quote(str(prefix))} _ce_view=current
case "$0" in */*) _ce_beside="${{0%/*}}/../.." ;; *) _ce_beside=../.. ;; esac
# The prefix may have been moved, copied, or mounted elsewhere.
if [ "$0" -ef "$_ce_beside/etc/cudaenv/run" ] && ! [ "$_ce_beside" -ef "$_ce_prefix" ]; then
    _ce_prefix="$(CDPATH='' cd -P -- "$_ce_beside" && pwd)"
fi
case "${{1-}}" in
    -h | --help) printf '%s\\n' "usage: $0 [--cuda MAJOR.MINOR] [--] COMMAND..."; exit 0 ;;
    --cuda) _ce_view="views/${{2-}}"; shift; shift "$(($# > 0))" ;;
    --cuda=*) _ce_view="views/${{1#*=}}"; shift ;;
esac
if [ "${{1-}}" = -- ]; then shift; fi
if [ -z "${{1-}}" ]; then
    printf '%s\\n' "error: no command to run" "hint: give one, as in \\`$0 nvcc --version\\`" >&2
    exit 2
fi
if ! [ -r "$_ce_prefix/opt/cudaenv/$_ce_view/version" ]; then
    printf '%s\\n' "error: $_ce_prefix has no CUDA toolkit at opt/cudaenv/$_ce_view" \\
        "hint: give --cuda a version of two numbers that \\`cudaenv list\\` shows, or run \\`cudaenv add\\`" >&2
    exit 1
fi
IFS= read -r _ce_view < "$_ce_prefix/opt/cudaenv/$_ce_view/version"
_cudaenv_undo
_cudaenv_enter "$_ce_prefix" "$_ce_prefix/opt/cudaenv/views/$_ce_view"
exec "$@"
"""


def source(variable: str, prefix: Path, name: str) -> str:
    """Return the code that reads a hook of the env that `variable` names, which can be a copy of `prefix`."""
    return f"""\
_ce_file="${{{variable}-}}/{name}"
if ! [ -r "$_ce_file" ]; then _ce_file={quote(str(prefix / name))}; fi
if [ -r "$_ce_file" ]; then . "$_ce_file"; fi
unset _ce_file
"""


def resume_conda(hook: str) -> str:
    return f'if [ -n "${{CONDA_PREFIX-}}" ] && [ -r "$CONDA_PREFIX/{hook}" ]; then . "$CONDA_PREFIX/{hook}"; fi\n'
