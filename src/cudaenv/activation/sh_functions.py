"""The sh functions that perform and undo an activation.

They run in the user's shell. So `eval` sees only our own variables' names, and even a local's name starts with `_ce_`,
since a script's `readonly prefix` would forbid a local of that name.
"""

from __future__ import annotations

import os
from shlex import quote

from cudaenv.activation import variables
from cudaenv.activation.variables import NVCC, OURS, PREFIX, SEARCHES, SET, SETTINGS, UNSET, VIEW, added, given, old
from cudaenv.inside.startup import ARCHITECTURES, DEFAULTS_FOLDER, GPU_FILES, NO_DEVICES

UNDO_NAMES = "_cudaenv_set _cudaenv_give _cudaenv_edit _cudaenv_undo"
NAMES = f"{UNDO_NAMES} _cudaenv_defaults _cudaenv_point _cudaenv_enter"
HELPERS = f"""\
# Changes the variable $1 from our value $2 to our value $3. If $3 is empty, gives it back what it had before.
_cudaenv_set() {{
    local _ce_now _ce_old
    eval "_ce_now=\\"\\${{$1+{SET}\\$$1}}\\" _ce_old=\\"\\${{{old("$1")}-}}\\""
    if [ -z "$_ce_old" ]; then
        if [ -n "$3" ]; then export "{old("$1")}=${{_ce_now:-{UNSET}}}" "$1=$3"; fi
    elif [ "$_ce_now" != "{SET}$2" ]; then
        : the user has set it since
    elif [ -n "$3" ]; then
        export "$1=$3"
    else
        if [ "$_ce_old" = {UNSET} ]; then unset "$1"; else export "$1=${{_ce_old#{SET}}}"; fi
        unset "{old("$1")}"
    fi
}}
# Gives the variable $1 the default $2, or takes ours back if $2 is empty. A value of the user's stays.
_cudaenv_give() {{
    local _ce_now _ce_given
    eval "_ce_now=\\"\\${{$1+{SET}\\$$1}}\\" _ce_given=\\"\\${{{given("$1")}-}}\\""
    if [ "$_ce_now" != "${{_ce_given:+{SET}$_ce_given}}" ]; then :
    elif [ -n "$2" ]; then export "$1=$2" "{given("$1")}=$2"
    else unset "$1" "{given("$1")}"; fi
}}
# Puts the entries $2 in place of ours in the list $1, and drops the entry $3 once.
_cudaenv_edit() {{
    local _ce_was _ce_rest _ce_entry _ce_list='' _ce_new="$2" _ce_extra="${{3:-:}}"
    eval "_ce_was=\\"\\${{$1-}}\\""
    _ce_rest="$_ce_was:"
    while [ -n "$_ce_rest" ]; do
        _ce_entry="${{_ce_rest%%:*}}" _ce_rest="${{_ce_rest#*:}}"
        case "$_ce_entry" in
            {" | ".join(OURS)})
                _ce_list="$_ce_list${{_ce_new:+:$_ce_new}}" _ce_new='' ;;
            "$_ce_extra") _ce_extra=: ;;
            *) _ce_list="$_ce_list:$_ce_entry" ;;
        esac
    done
    if [ "${{_ce_list#:}}" != "$_ce_was" ]; then export "$1=${{_ce_list#:}}"; fi
}}
"""
GIVE_DEFAULTS = f"""\
_cudaenv_defaults() {{
    local _ce_name _ce_value _ce_device
    for _ce_name in {" ".join(variables.DEFAULTS)}; do
        _ce_value=''
        if [ -r "$1/{DEFAULTS_FOLDER}/$_ce_name" ]; then
            IFS= read -r _ce_value < "$1/{DEFAULTS_FOLDER}/$_ce_name" || :
            case "$_ce_value" in /*) _ce_value="$1$_ce_value" ;; esac
            case "$_ce_name:${{CUDA_VISIBLE_DEVICES-all}}" in
                {" | ".join(f"*:{value}" for value in NO_DEVICES)}) ;;
                {" | ".join(f"{name}:*" for name in ARCHITECTURES)})
                    for _ce_device in {" ".join(GPU_FILES)}; do
                        if [ -r "$_ce_device" ]; then _ce_value=''; fi
                    done ;;
            esac
        fi
        _cudaenv_give "$_ce_name" "$_ce_value"
    done
}}
"""


def for_undoing() -> str:
    body = "".join(f'    _cudaenv_set {name} "${{{VIEW}-}}{suffix}" ""\n' for name, suffix in SETTINGS.items())
    body += f'    _cudaenv_set {variables.BASH_ENV} {quote(variables.BASH_ENV_VALUE)} ""\n'
    body += "".join(f'    _cudaenv_give {name} ""\n' for name in variables.DEFAULTS)
    for name, _, _ in SEARCHES:
        body += f"""\
    _cudaenv_edit {name} "" "${{{added(name)}-}}"
    if [ -z "${{{name}-}}" ] && [ "${{{old(name)}-}}" = {UNSET} ]; then unset {name}; fi
"""
    return f"{HELPERS}_cudaenv_undo() {{\n{body}    unset {' '.join(variables.records())}\n}}\n"


def _point() -> str:
    """Return the function that moves our values and entries to the view $1, and leaves the user's where they are."""
    body = f'    local _ce_home="" _ce_new _ce_folder _ce_wheel\n    if [ -e "$1/{NVCC}" ]; then _ce_home="$1"; fi\n'
    for name, suffix in SETTINGS.items():
        body += f'    _cudaenv_set {name} "${VIEW}{suffix}" "${{_ce_home:+$_ce_home{suffix}}}"\n'
    for name, folders, _ in SEARCHES:
        if not any(map(variables.is_site, folders)):
            body += f'    _cudaenv_edit {name} "{":".join(f"$1/{folder}" for folder in folders)}"\n'
            continue
        body += f"""\
    _ce_new=''
    for _ce_folder in {" ".join(folders)}; do
        case "$_ce_folder" in
            {" | ".join(variables.LINK_FOLDERS)}) _ce_new="$_ce_new:$1/$_ce_folder" ;;
            *) if [ -d "$1/$_ce_folder" ]; then
                for _ce_wheel in {" ".join(variables.wheel_names())}; do
                    if [ "$_ce_wheel" = {variables.EARLY_WHEEL} ] || [ -d "$1/$_ce_folder/nvidia/$_ce_wheel/lib" ]; then
                        _ce_new="$_ce_new:$1/$_ce_folder/nvidia/$_ce_wheel/lib"
                    fi
                done
            fi ;;
        esac
    done
    _cudaenv_edit {name} "${{_ce_new#:}}"
"""
    return f'{GIVE_DEFAULTS}_cudaenv_point() {{\n{body}    _cudaenv_defaults "$1"\n    export {VIEW}="$1"\n}}\n'


def _enter() -> str:
    """Return the function that activates the view $2 of the prefix $1. With $3, the prefix's bin stays where it is."""
    body = f'    local _ce_folder\n    export {PREFIX}="$1" {VIEW}="$2"\n'
    for name, folders, extra in SEARCHES:
        rest, is_in_prefix = f"${{{name}:+:${name}}}", not os.path.isabs(extra)
        body += f"""\
    if [ -n "${{{name}+set}}" ]; then export {old(name)}={SET}; else export {old(name)}={UNSET}; fi
    _ce_folder={'"$1"/' if is_in_prefix else ""}{quote(extra)}
    case "${{{name}-}}:" in
        "$_ce_folder":*) ;;
        *) if [ -d "$_ce_folder" ]{' && [ -z "${3-}" ]' if is_in_prefix else ""}; then
            export {added(name)}="$_ce_folder" {name}="$_ce_folder{rest}"
        fi ;;
    esac
    export {name}="$2/{folders[0]}{rest}"
"""
    return f'_cudaenv_enter() {{\n{body}    _cudaenv_point "$2"\n}}\n'


def everything() -> str:
    return for_undoing() + _point() + _enter()
