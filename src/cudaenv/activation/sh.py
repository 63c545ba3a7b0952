"""Activation for sh, bash and zsh. The scripts start no process, print nothing and survive `set -eu`."""

from __future__ import annotations

import os
from pathlib import Path
from shlex import quote

from cudaenv.activation import sh_watch, variables
from cudaenv.activation.variables import NVCC, OURS, PREFIX, SEARCHES, SET, SETTINGS, SHELL, UNSET, VIEW, added, old

SUFFIX = ".sh"
VENV_SCRIPT = "bin/activate"
VENV_FUNCTION = rb"^deactivate *\(\) *\{.*\n"

# The shell is the user's, so `eval` sees only our own variables' names, and whatever is not local starts with _cudaenv.
HELPERS = f"""\
# Changes the variable $1 from our value $2 to our value $3. If $3 is empty, gives it back what it had before.
_cudaenv_set() {{
    local now before
    eval "now=\\"\\${{$1+{SET}\\$$1}}\\" before=\\"\\${{{old("$1")}-}}\\""
    if [ -z "$before" ]; then
        if [ -n "$3" ]; then export "{old("$1")}=${{now:-{UNSET}}}" "$1=$3"; fi
    elif [ "$now" != "{SET}$2" ]; then
        : the user has set it since
    elif [ -n "$3" ]; then
        export "$1=$3"
    else
        if [ "$before" = {UNSET} ]; then unset "$1"; else export "$1=${{before#{SET}}}"; fi
        unset "{old("$1")}"
    fi
}}
# Puts the entries $2 in place of ours in the list $1, and drops the entry $3 once.
_cudaenv_edit() {{
    local was rest entry list='' new="$2" extra="${{3:-:}}"
    eval "was=\\"\\${{$1-}}\\""
    rest="$was:"
    while [ -n "$rest" ]; do
        entry="${{rest%%:*}}" rest="${{rest#*:}}"
        case "$entry" in
            {" | ".join(OURS)}) list="$list${{new:+:$new}}" new='' ;;
            "$extra") extra=: ;;
            *) list="$list:$entry" ;;
        esac
    done
    if [ "${{list#:}}" != "$was" ]; then export "$1=${{list#:}}"; fi
}}
"""
FUNCTIONS = ("_cudaenv_set", "_cudaenv_edit", "_cudaenv_undo", "_cudaenv_point", "_cudaenv_enter")


def _undo() -> str:
    body = "".join(f'    _cudaenv_set {name} "${{{VIEW}-}}{suffix}" ""\n' for name, suffix in SETTINGS.items())
    body += f'    _cudaenv_set {variables.BASH_ENV} {quote(variables.BASH_ENV_VALUE)} ""\n'
    for name, _, _ in SEARCHES:
        body += f"""\
    _cudaenv_edit {name} "" "${{{added(name)}-}}"
    if [ -z "${{{name}-}}" ] && [ "${{{old(name)}-}}" = {UNSET} ]; then unset {name}; fi
"""
    return f"_cudaenv_undo() {{\n{body}    unset {' '.join(variables.records())}\n}}\n"


def _point() -> str:
    """Return the function that moves our values and entries to the view $1, and leaves the user's where they are."""
    body = f'    local home="" list folder wheel\n    if [ -e "$1/{NVCC}" ]; then home="$1"; fi\n'
    for name, suffix in SETTINGS.items():
        body += f'    _cudaenv_set {name} "${VIEW}{suffix}" "${{home:+$home{suffix}}}"\n'
    for name, folders, _ in SEARCHES:
        if not any(map(variables.is_site, folders)):
            body += f'    _cudaenv_edit {name} "{":".join(f"$1/{folder}" for folder in folders)}"\n'
            continue
        body += f"""\
    list=''
    for folder in {" ".join(folders)}; do
        case "$folder" in
            {" | ".join(variables.LINK_FOLDERS)}) list="$list:$1/$folder" ;;
            *) if [ -d "$1/$folder" ]; then
                for wheel in {" ".join(variables.wheel_names())}; do
                    if [ "$wheel" = {variables.EARLY_WHEEL} ] || [ -d "$1/$folder/nvidia/$wheel/lib" ]; then
                        list="$list:$1/$folder/nvidia/$wheel/lib"
                    fi
                done
            fi ;;
        esac
    done
    _cudaenv_edit {name} "${{list#:}}"
"""
    return f'_cudaenv_point() {{\n{body}    export {VIEW}="$1"\n}}\n'


def _enter() -> str:
    """Return the function that activates the view $2 of the prefix $1. With $3, the prefix's bin stays where it is."""
    body = f'    local folder\n    export {PREFIX}="$1" {VIEW}="$2"\n'
    for name, folders, extra in SEARCHES:
        rest, is_in_prefix = f"${{{name}:+:${name}}}", not os.path.isabs(extra)
        body += f"""\
    if [ -n "${{{name}+set}}" ]; then export {old(name)}={SET}; else export {old(name)}={UNSET}; fi
    folder={'"$1"/' if is_in_prefix else ""}{quote(extra)}
    case "${{{name}-}}:" in
        "$folder":*) ;;
        *) if [ -d "$folder" ]{' && [ -z "${3-}" ]' if is_in_prefix else ""}; then
            export {added(name)}="$folder" {name}="$folder{rest}"
        fi ;;
    esac
    export {name}="$2/{folders[0]}{rest}"
"""
    return f'_cudaenv_enter() {{\n{body}    _cudaenv_point "$2"\n}}\n'


def _functions() -> str:
    return HELPERS + _undo() + _point() + _enter()


def deactivate() -> str:
    return f"{HELPERS}{_undo()}_cudaenv_undo\n{sh_watch.stop(FUNCTIONS[:3])}"


def deactivate_for_conda(prefix: Path) -> str:
    """Return conda's hook. conda goes on to set a PATH that it worked out earlier, so the watch has to stay."""
    undo = f'if [ "${{{PREFIX}-}}" = {quote(str(prefix))} ]; then _cudaenv_undo; fi\n'
    return _functions() + undo + sh_watch.start(FUNCTIONS)


def activate(prefix: Path, view: Path | None = None) -> str:
    """Return the activation script. Without `view`, it takes the selected one, and an interactive shell follows it."""
    root, name = prefix / "opt/cudaenv", quote(str(prefix))
    marker = quote(f"{view or root / 'current'}/version")
    choose = f"{VIEW}={quote(str(view))}"
    if view is None:
        choose = f"""IFS= read -r {VIEW} < {marker}
{VIEW}={quote(f"{root}/views/")}"${VIEW}"
case $- in *i*) export {SHELL}=$$ ;; esac
if [ -r {quote(str(prefix / variables.BASH_HOOK))} ]; then
    _cudaenv_set {variables.BASH_ENV} "" {quote(variables.BASH_ENV_VALUE)}
fi"""
    # conda takes only one of two entries for its env off PATH again, so its own is left to serve.
    # The body is not indented, because a quoted path may hold a line break.
    return f"""\
{_functions()}_cudaenv_undo
if [ -r {marker} ]; then
{choose}
if [ "${{CONDA_PREFIX-}}" -ef {name} ]; then _cudaenv_enter {name} "${VIEW}" conda
else _cudaenv_enter {name} "${VIEW}"; fi
fi
{sh_watch.start(FUNCTIONS)}"""


def bash_script_hook() -> str:
    """Return what a bash script reads first in an activated env: the user's own BASH_ENV, then the watch."""
    return f"""\
if [[ ${{{old(variables.BASH_ENV)}-}} = {SET}?* ]]; then
    eval "_cudaenv_file=\\"${{{old(variables.BASH_ENV)}#{SET}}}\\""  # bash expands BASH_ENV in the same way
    if [[ -e $_cudaenv_file ]]; then . "$_cudaenv_file"; fi
    unset _cudaenv_file
fi
{_functions()}{sh_watch.start(FUNCTIONS)}"""


def run_script(prefix: Path, header: str) -> str:
    """Return `cudaenv run` as a script. dash would drop exported functions, such as Lmod's, so it prefers bash."""
    return f"""\
#!{"/bin/bash -p" if os.path.exists("/bin/bash") else "/bin/sh"}
{header}# Usage: run [--cuda MAJOR.MINOR] [--] COMMAND...
{_functions()}_cudaenv_run() {{
    local prefix={quote(str(prefix))} beside="${{0%/*}}/../.." view=current minor
    case "$0" in */*) ;; *) beside=../.. ;; esac
    # The prefix may have been moved, copied, or mounted elsewhere.
    if [ "$0" -ef "$beside/etc/cudaenv/run" ] && ! [ "$beside" -ef "$prefix" ]; then
        prefix="$(CDPATH='' cd -P -- "$beside" && pwd)"
    fi
    case "${{1-}}" in
        --cuda) view="views/${{2-}}"; shift; shift "$(($# > 0))" ;;
        --cuda=*) view="views/${{1#*=}}"; shift ;;
    esac
    if [ "${{1-}}" = -- ]; then shift; fi
    if [ -z "${{1-}}" ]; then
        printf '%s\\n' "error: no command to run" "hint: give one, as in \\`$0 nvcc --version\\`" >&2
        exit 2
    fi
    if ! [ -r "$prefix/opt/cudaenv/$view/version" ]; then
        printf '%s\\n' "error: $prefix has no CUDA toolkit at opt/cudaenv/$view" \\
            "hint: \\`cudaenv list\\` shows what it has, and \\`cudaenv add\\` installs one" >&2
        exit 1
    fi
    IFS= read -r minor < "$prefix/opt/cudaenv/$view/version"
    _cudaenv_undo
    _cudaenv_enter "$prefix" "$prefix/opt/cudaenv/views/$minor"
    _cudaenv_words=$#
}}
# The command starts outside the function, whose local names could hide variables of the caller's.
_cudaenv_run "$@"
shift "$(($# - _cudaenv_words))"
exec "$@"
"""


def source(path: Path) -> str:
    return f"if [ -r {quote(str(path))} ]; then . {quote(str(path))}; fi\n"


def resume_conda(hook: str) -> str:
    return f'if [ -n "${{CONDA_PREFIX-}}" ] && [ -r "$CONDA_PREFIX/{hook}" ]; then . "$CONDA_PREFIX/{hook}"; fi\n'
