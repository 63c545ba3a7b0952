"""Keeping an activated sh, bash or zsh right: it leaves when another env is entered, and follows `use` if interactive.

One function, `_cudaenv_look`, does both. It is called:

- by `hash`, which every venv, conda and micromamba calls after changing PATH. Unlike a RETURN trap, that also works
  inside functions, and needs none of the user's traps;
- on SIGURG, which `follow.tell_shell` sends, and after a `cudaenv` command in a subshell, which gets no signal;
- before each command line, for a change that was made elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from shlex import quote

from cudaenv.activation.variables import ACTIVE_ENVS, NVCC, PREFIX, SHELL, VIEW, old

ENVS = " ".join(f'"${{{name}-}}"' for name in ACTIVE_ENVS)
LOOK = f"""\
# Sets $front to the active env whose programs come first on PATH, unless ours come before those.
_cudaenv_front() {{
    local rest="${{PATH-}}:" entry env
    while [ -n "$rest" ]; do
        entry="${{rest%%:*}}" rest="${{rest#*:}}"
        if [ -n "${{{PREFIX}-}}" ] && [ "$entry" = "${PREFIX}/bin" ]; then return 0; fi
        for env in {ENVS}; do
            if [ -n "$env" ] && [ "$entry" = "$env/bin" ]; then front="$env"; return 0; fi
        done
    done
}}
_cudaenv_look() {{
    local front='' prefix="${{{PREFIX}-}}" minor=none had="${{{old("CUDACXX")}-}}" env
    _cudaenv_front
    # A toolkit in a plain folder is not an env that one leaves: it serves whichever env is active.
    if [ -n "$front" ] && ! [ "$front" -ef "$prefix" ]; then
        if [ -e "$prefix/bin/python3" ] || [ -e "$prefix/conda-meta" ]; then prefix=''; fi
    fi
    if [ -z "$prefix" ] || ! [ -e "$prefix/etc/cudaenv/activate.sh" ]; then
        _cudaenv_undo
        if [ -n "$front" ] && [ -r "$front/etc/cudaenv/activate.sh" ]; then
            . "$front/etc/cudaenv/activate.sh"
            return 0
        fi
        for env in {ENVS}; do
            if [ -n "$env" ] && [ -r "$env/etc/cudaenv/activate.sh" ]; then return 0; fi
        done
        _cudaenv_stop
    elif [ "${{{SHELL}-}}" = $$ ]; then
        if [ -r "$prefix/opt/cudaenv/current/version" ]; then
            IFS= read -r minor < "$prefix/opt/cudaenv/current/version" || :
        fi
        _cudaenv_point "$prefix/opt/cudaenv/views/$minor"
        # The shell may remember another nvcc, from before this toolkit had one.
        if [ -z "$had" ] && [ -e "${VIEW}/{NVCC}" ]; then PATH="$PATH"; fi
    fi
}}
"""
# bash has no hook before a command line. A DEBUG trap that removes itself serves, unless the user has one.
# `trap -p` fails on /dev/full exactly if there is a trap to print, and reading its output would take a subshell.
BASH_PROMPT = (
    "if declare -F _cudaenv_look >/dev/null; then _cudaenv_look; if trap -p DEBUG >/dev/full 2>&-; then "
    "trap '_cudaenv_last=$_; trap - DEBUG; _cudaenv_before \"$_cudaenv_last\"' DEBUG; fi; fi"
)
# dash could not parse these, so they are evaluated.
BASH_ON = r"""
if [[ ${#PROMPT_COMMAND[@]} -gt 1 ]]; then PROMPT_COMMAND+=("$_cudaenv_prompt")
else printf -v PROMPT_COMMAND %s "${PROMPT_COMMAND-}${PROMPT_COMMAND+
}$_cudaenv_prompt" 2>/dev/null || :; fi"""
BASH_OFF = r"""
local index command
for index in "${!PROMPT_COMMAND[@]}"; do
    command=${PROMPT_COMMAND[index]}
    if [[ $command = "$_cudaenv_prompt" ]]; then
        if [[ ${#PROMPT_COMMAND[@]} = 1 ]]; then unset PROMPT_COMMAND; else unset "PROMPT_COMMAND[index]"; fi
    elif [[ $command = *"$_cudaenv_prompt"* ]]; then
        command=${command/"
$_cudaenv_prompt"/}
        command=${command/"$_cudaenv_prompt"/:}
        if [[ ${#PROMPT_COMMAND[@]} = 1 ]]; then PROMPT_COMMAND=$command; else PROMPT_COMMAND[index]=$command; fi
    fi
done"""
ZSH_ON = "preexec_functions+=(_cudaenv_look)"
ZSH_OFF = "preexec_functions=(${preexec_functions[@]:#_cudaenv_look})"
OWN_FUNCTIONS = "_cudaenv_front _cudaenv_look _cudaenv_before _cudaenv_wrap _cudaenv_stop"


def start(functions: Sequence[str]) -> str:
    """Return the code that starts the watch, unless it runs already. `functions` are removed when it stops."""
    return f"""\
{LOOK}_cudaenv_before() {{ unset _cudaenv_last; _cudaenv_look; }}
_cudaenv_stop() {{
    if [ -n "${{_cudaenv_prompt-}}" ]; then
        if [ -n "${{BASH_VERSION-}}" ]; then eval {quote(BASH_OFF)}
        elif [ -n "${{ZSH_VERSION-}}" ]; then eval {quote(ZSH_OFF)}; fi
    fi
    eval "${{_cudaenv_cleanup-}}"
    unset _cudaenv_cleanup _cudaenv_prompt
    unset -f {" ".join(functions)} {OWN_FUNCTIONS}
}}
# Makes the command $1 call _cudaenv_look, unless the user has a function of that name. $2 reaches the real one.
_cudaenv_wrap() {{
    if command -v "$1" >/dev/null && ! typeset -f "$1" >/dev/null; then
        eval "function $1 {{ local code=0; $2 $1 \\"\\$@\\" || code=\\$?; _cudaenv_look; return \\$code; }}"
        _cudaenv_cleanup="${{_cudaenv_cleanup-}}unset -f $1;"
    fi
}}
if [ -n "${{BASH_VERSION-}}${{ZSH_VERSION-}}" ]; then
    _cudaenv_wrap hash builtin
    _cudaenv_wrap rehash builtin
fi
case $- in *i*)
    if [ -z "${{_cudaenv_prompt-}}" ]; then
        _cudaenv_prompt={quote(BASH_PROMPT)}
        if [ -n "${{BASH_VERSION-}}" ]; then eval {quote(BASH_ON)}
        elif [ -n "${{ZSH_VERSION-}}" ]; then eval {quote(ZSH_ON)}; fi
        if [ -n "${{BASH_VERSION-}}${{ZSH_VERSION-}}" ]; then _cudaenv_wrap cudaenv command; fi
        if {{ [ -z "${{BASH_VERSION-}}" ] || trap -p URG >/dev/full; }} 2>&- && ! command -v TRAPURG >/dev/null; then
            trap _cudaenv_look URG
            _cudaenv_cleanup="${{_cudaenv_cleanup-}}trap - URG;"
        fi
    fi
esac
"""


def stop(functions: Sequence[str]) -> str:
    """Return the code that stops the watch. Where none runs, it only removes `functions`."""
    return f"if command -v _cudaenv_stop >/dev/null; then _cudaenv_stop; else unset -f {' '.join(functions)}; fi\n"
