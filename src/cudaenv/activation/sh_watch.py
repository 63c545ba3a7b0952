"""Keeping an activated sh, bash or zsh right: it leaves when another env is entered, and follows `use` if interactive.

One function, `_cudaenv_look`, does both. It is called:

- by `hash`, which every venv, conda and micromamba calls after changing PATH. Unlike a RETURN trap, that also works
  inside functions, and needs none of the user's traps;
- on SIGURG, which `follow.tell_shell` sends, and after a `cudaenv` command in a subshell, which gets no signal;
- before each command line, for a change that was made elsewhere.
"""

from __future__ import annotations

from shlex import quote

from cudaenv.activation import sh_functions
from cudaenv.activation.variables import ACTIVE_ENVS, DIRENV, NVCC, PREFIX, SHELL, VIEW, old

ENVS = " ".join(f'"${{{name}-}}"' for name in ACTIVE_ENVS)
LOOK = f"""\
# Sets $_ce_front to the active env whose programs come first on PATH, unless ours come before those.
_cudaenv_front() {{
    local _ce_rest="${{PATH-}}:" _ce_entry _ce_env
    while [ -n "$_ce_rest" ]; do
        _ce_entry="${{_ce_rest%%:*}}" _ce_rest="${{_ce_rest#*:}}"
        if [ -n "${{{PREFIX}-}}" ] && [ "$_ce_entry" = "${PREFIX}/bin" ]; then return 0; fi
        for _ce_env in {ENVS}; do
            if [ -n "$_ce_env" ] && [ "$_ce_entry" = "$_ce_env/bin" ]; then _ce_front="$_ce_env"; return 0; fi
        done
    done
}}
_cudaenv_look() {{
    local _ce_front='' _ce_ours="${{{PREFIX}-}}" _ce_minor=none _ce_had="${{{old("CUDACXX")}-}}" _ce_env
    _cudaenv_front
    if [ -e "$_ce_ours/bin/python3" ] || [ -e "$_ce_ours/conda-meta" ]; then
        if [ -n "$_ce_front" ] && ! [ "$_ce_front" -ef "$_ce_ours" ]; then _ce_ours=''; fi
    elif [ -n "$_ce_ours" ] && [ "${{_cudaenv_venv-}}" != "${{VIRTUAL_ENV-}}" ]; then
        # A toolkit in a plain folder serves whichever env is active. A venv may just have put an older PATH back.
        case ":$PATH:" in *":${VIEW}/bin:"*) ;; *) PATH="${VIEW}/bin:$PATH" ;; esac
    fi
    _cudaenv_venv="${{VIRTUAL_ENV-}}"
    if [ -z "$_ce_ours" ] || ! [ -e "$_ce_ours/etc/cudaenv/activate.sh" ]; then
        _cudaenv_undo
        if [ -n "$_ce_front" ] && [ -r "$_ce_front/etc/cudaenv/activate.sh" ]; then
            . "$_ce_front/etc/cudaenv/activate.sh"
            return 0
        fi
        for _ce_env in {ENVS}; do
            if [ -n "$_ce_env" ] && [ -r "$_ce_env/etc/cudaenv/activate.sh" ]; then return 0; fi
        done
        if [ -z "${{{DIRENV}-}}" ]; then _cudaenv_stop; fi
    elif [ "${{{SHELL}-}}" = $$ ]; then
        if [ -r "$_ce_ours/opt/cudaenv/current/version" ]; then
            IFS= read -r _ce_minor < "$_ce_ours/opt/cudaenv/current/version" || :
        fi
        _cudaenv_point "$_ce_ours/opt/cudaenv/views/$_ce_minor"
        # The shell may remember another nvcc, from before this toolkit had one.
        if [ -z "$_ce_had" ] && [ -e "${VIEW}/{NVCC}" ]; then PATH="$PATH"; fi
    fi
}}
"""
LOOK_IF_WATCHING = "if typeset -f _cudaenv_look >/dev/null; then _cudaenv_look; fi"
# bash has no hook before a command line. A DEBUG trap that removes itself and keeps $_ serves, unless the user has one.
# `trap -p` fails on /dev/full exactly if there is a trap to print, and reading its output would take a subshell.
BASH_TRAP = f'declare +x _ce_word="$_"; trap - DEBUG; {LOOK_IF_WATCHING}; : "$_ce_word"'
BASH_PROMPT = f"{LOOK_IF_WATCHING}; if trap -p DEBUG >/dev/full 2>&-; then trap '{BASH_TRAP}' DEBUG; fi"
# dash could not parse these, so they are evaluated.
BASH_ON = r"""
if [[ ${!PROMPT_COMMAND[*]} = *[1-9]* ]]; then PROMPT_COMMAND+=("$_cudaenv_prompt")
else printf -v PROMPT_COMMAND %s "${PROMPT_COMMAND-}${PROMPT_COMMAND+
}$_cudaenv_prompt" 2>/dev/null || :; fi"""
BASH_OFF = r"""
local _ce_index _ce_text _ce_name=PROMPT_COMMAND
for _ce_index in "${!PROMPT_COMMAND[@]}"; do
    if [[ ${!PROMPT_COMMAND[*]} != 0 ]]; then _ce_name="PROMPT_COMMAND[$_ce_index]"; fi
    _ce_text=${!_ce_name}
    if [[ $_ce_text = "$_cudaenv_prompt" ]]; then unset "$_ce_name"
    elif [[ $_ce_text = *"$_cudaenv_prompt"* ]]; then
        _ce_text=${_ce_text/"
$_cudaenv_prompt"/}
        printf -v "$_ce_name" %s "${_ce_text/"$_cudaenv_prompt"/:}"
    fi
done"""
ZSH_ON = "typeset -ga preexec_functions; preexec_functions+=(_cudaenv_look)"
ZSH_OFF = "preexec_functions=(${preexec_functions[@]:#_cudaenv_look})"
WRAPPER = rf"function $1 {{ local _ce_code=0; $2 $1 \"\$@\" || _ce_code=\$?; {LOOK_IF_WATCHING}; return \$_ce_code; }}"

# Starts the watch, unless it runs already.
START = f"""\
{LOOK}_cudaenv_stop() {{
    if [ -n "${{_cudaenv_prompt-}}" ]; then
        if [ -n "${{BASH_VERSION-}}" ]; then eval {quote(BASH_OFF)}
        elif [ -n "${{ZSH_VERSION-}}" ]; then eval {quote(ZSH_OFF)}; fi
    fi
    eval "${{_cudaenv_cleanup-}}"
    unset _cudaenv_cleanup _cudaenv_prompt _cudaenv_venv
    unset -f {sh_functions.NAMES} _cudaenv_front _cudaenv_look _cudaenv_wrap _cudaenv_stop
}}
# Makes the command $1 call _cudaenv_look, unless the user has a function of that name. $2 reaches the real one.
_cudaenv_wrap() {{
    if command -v "$1" >/dev/null && ! typeset -f "$1" >/dev/null; then
        eval "{WRAPPER}"
        _cudaenv_cleanup="${{_cudaenv_cleanup}}unset -f $1;"
    fi
}}
_cudaenv_cleanup="${{_cudaenv_cleanup-}}" _cudaenv_venv="${{VIRTUAL_ENV-}}"
if [ -n "${{BASH_VERSION-}}" ] || [ -n "${{ZSH_VERSION-}}" ]; then _cudaenv_wrap hash builtin; fi
if [ -n "${{ZSH_VERSION-}}" ]; then _cudaenv_wrap rehash builtin; fi
case $- in *i*)
    if [ -z "${{_cudaenv_prompt-}}" ]; then
        _cudaenv_prompt={quote(BASH_PROMPT)}
        if [ -n "${{BASH_VERSION-}}" ]; then eval {quote(BASH_ON)}
        elif [ -n "${{ZSH_VERSION-}}" ]; then eval {quote(ZSH_ON)}; fi
        if [ -n "${{BASH_VERSION-}}${{ZSH_VERSION-}}" ]; then _cudaenv_wrap cudaenv command; fi
        if {{ [ -z "${{BASH_VERSION-}}" ] || trap -p URG >/dev/full; }} 2>&- && ! command -v TRAPURG >/dev/null; then
            trap _cudaenv_look URG
            _cudaenv_cleanup="${{_cudaenv_cleanup}}trap - URG;"
        fi
    fi
esac
"""
STOP = f"if command -v _cudaenv_stop >/dev/null; then _cudaenv_stop; else unset -f {sh_functions.UNDO_NAMES}; fi\n"
