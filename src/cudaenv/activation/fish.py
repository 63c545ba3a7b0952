"""Activation for fish, which keeps variables whose names end in PATH as lists. Its steps are those of `sh`."""

from __future__ import annotations

import os
from pathlib import Path

from cudaenv.activation import variables
from cudaenv.activation.variables import NVCC, OURS, PREFIX, SEARCHES, SET, SETTINGS, SHELL, UNSET, VIEW, added, old
from cudaenv.inside.startup import ARCHITECTURES, DEFAULTS_FOLDER, GPU_FILES, NO_DEVICES

SUFFIX = ".fish"
VENV_SCRIPT = "bin/activate.fish"
VENV_FUNCTION = rb"^function deactivate\b.*\n"


def quote(text: str | Path) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


HELPERS = f"""\
# Changes a variable from our value to our new one. With no new one, gives it back what it had before.
function _cudaenv_set -a name ours new
    set -l record {old("{$name}")}
    if not set -q $record
        if test -n "$new"
            if set -q $name; set -gx $record "{SET}$$name"; else; set -gx $record {UNSET}; end
            set -gx $name $new
        end
    else if test "$$name" != "$ours"
        # the user has set it since
    else if test -n "$new"
        set -gx $name $new
    else
        if test "$$record" = {UNSET}; set -eg $name; else; set -gx $name (string split -m 1 : -- "$$record")[2]; end
        set -eg $record
    end
end
# Gives a variable a default, or takes ours back if there is no new one. A value of the user's stays.
function _cudaenv_give -a name new
    set -l record {variables.given("{$name}")}
    if set -q $record
        if test "$$name" != "$$record"; return; end
    else if set -q $name
        return
    end
    if test -n "$new"; set -gx $name $new; set -gx $record $new; else; set -eg $name; set -eg $record; end
end
# Puts the remaining arguments in place of our entries in a list, and drops the entry `extra` once.
function _cudaenv_edit -a name extra
    set -l new $argv[3..-1]
    set -l list
    for entry in $$name
        switch $entry
            case {" ".join(map(quote, OURS))}
                set -a list $new
                set new
            case '*'
                if test -n "$extra"; and test "$entry" = "$extra"; set extra; else; set -a list $entry; end
        end
    end
    if test "$list" != "$$name"; set -gx $name $list; end
end
"""
GIVE_DEFAULTS = f"""\
    for name in {" ".join(variables.DEFAULTS)}
        set -l value
        if test -r $view/{DEFAULTS_FOLDER}/$name
            read value < $view/{DEFAULTS_FOLDER}/$name
            if string match -q '/*' -- $value; set value $view$value; end
            if not contains $name {" ".join(ARCHITECTURES)}
            else if set -q CUDA_VISIBLE_DEVICES
                and contains -- "$CUDA_VISIBLE_DEVICES" {" ".join(map(quote, NO_DEVICES))}
            else
                for device in {" ".join(GPU_FILES)}
                    if test -r $device; set value; end
                end
            end
        end
        _cudaenv_give $name $value
    end
"""
ENVS = " ".join(f"${name}" for name in variables.ACTIVE_ENVS)
EVENTS = " ".join(f"--on-variable {name}" for name in ("PATH", *variables.ACTIVE_ENVS))
WATCH = f"""\
function _cudaenv_look {EVENTS} --on-event fish_preexec --on-signal URG
    if set -q _cudaenv_busy; return; end
    set -g _cudaenv_busy
    set -l prefix "${PREFIX}"
    set -l front
    for entry in $PATH
        if test -n "$prefix"; and test "$entry" = "$prefix/bin"; break; end
        for env in {ENVS}
            if test "$entry" = "$env/bin"; set front $env; end
        end
        if set -q front[1]; break; end
    end
    if test -e "$prefix/bin/python3"; or test -e "$prefix/conda-meta"
        if test -n "$prefix"; and set -q front[1]; and test (builtin realpath $front) != (builtin realpath $prefix)
            set prefix ''
        end 2>/dev/null
    else if test -n "$prefix"; and test "$_cudaenv_venv" != "$VIRTUAL_ENV"; and not contains -- ${VIEW}/bin $PATH
        set -gx PATH ${VIEW}/bin $PATH
    end
    set -g _cudaenv_venv "$VIRTUAL_ENV"
    if test -z "$prefix"; or not test -e "$prefix/etc/cudaenv/activate.fish"
        _cudaenv_undo
        set -l hooked
        for env in {ENVS}
            if test -r "$env/etc/cudaenv/activate.fish"; set -a hooked $env; end
        end
        if set -q front[1]; and contains -- $front $hooked
            source "$front/etc/cudaenv/activate.fish"
        else if not set -q hooked[1]; and not set -q {variables.DIRENV}
            functions -e FUNCTIONS
        end
    else if test "${SHELL}" = $fish_pid
        set -l minor none
        if test -r "$prefix/opt/cudaenv/current/version"; read minor < "$prefix/opt/cudaenv/current/version"; end
        _cudaenv_point "$prefix/opt/cudaenv/views/$minor"
    end
    set -eg _cudaenv_busy
    true
end
"""
FUNCTIONS = "_cudaenv_set _cudaenv_give _cudaenv_edit _cudaenv_undo _cudaenv_point _cudaenv_look"
PAUSE = "functions -e _cudaenv_look\n"  # it would otherwise run at each of our own changes


def _undo() -> str:
    body = "".join(f'    _cudaenv_set {name} "${VIEW}{suffix}"\n' for name, suffix in SETTINGS.items())
    body += f"    _cudaenv_set {variables.BASH_ENV} {quote(variables.BASH_ENV_VALUE)}\n"
    body += "".join(f"    _cudaenv_give {name}\n" for name in variables.DEFAULTS)
    for name, _, _ in SEARCHES:
        body += f"""\
    _cudaenv_edit {name} "${added(name)}"
    if test -z "${name}"; and test "${old(name)}" = {UNSET}; set -eg {name}; end
"""
    return f"function _cudaenv_undo\n{body}    for name in {' '.join(variables.records())}; set -eg $name; end\nend\n"


def _point() -> str:
    body = f'    set -l home\n    set -l list\n    if test -e "$view/{NVCC}"; set home $view; end\n'
    for name, suffix in SETTINGS.items():
        body += f'    _cudaenv_set {name} "${VIEW}{suffix}" {{$home}}{suffix}\n'
    for name, folders, _ in SEARCHES:
        if not any(map(variables.is_site, folders)):
            body += f"    _cudaenv_edit {name} '' {' '.join(f'$view/{folder}' for folder in folders)}\n"
            continue
        body += f"""\
    set list
    for folder in {" ".join(folders)}
        if contains -- $folder {" ".join(variables.LINK_FOLDERS)}
            set -a list $view/$folder
        else if test -d $view/$folder
            for wheel in {" ".join(variables.wheel_names())}
                if test $wheel = {variables.EARLY_WHEEL}; or test -d $view/$folder/nvidia/$wheel/lib
                    set -a list $view/$folder/nvidia/$wheel/lib
                end
            end
        end
    end
    _cudaenv_edit {name} '' $list
"""
    return f"function _cudaenv_point -a view\n{body}{GIVE_DEFAULTS}    set -gx {VIEW} $view\nend\n"


def _watch() -> str:
    return WATCH.replace("FUNCTIONS", FUNCTIONS) + 'set -g _cudaenv_venv "$VIRTUAL_ENV"\ntrue\n'


def deactivate() -> str:
    return f"{PAUSE}{HELPERS}{_undo()}_cudaenv_undo\nfunctions -e {FUNCTIONS}\ntrue\n"


def deactivate_for_conda(prefix: Path) -> str:
    undo = f'if contains -- "${PREFIX}" {quote(prefix)} $CONDA_PREFIX; _cudaenv_undo; end\n'
    return PAUSE + HELPERS + _undo() + _point() + undo + _watch()


def activate(prefix: Path, view: Path | None = None) -> str:
    choose, follow = f"set -l view {quote(view or '')}\n", ""
    if view is None:
        choose = """\
set -l here (builtin realpath -- (status dirname | string collect)/../.. | string collect)
if test -d "$here/opt/cudaenv"; and not contains -- $here (builtin realpath -- $prefix | string collect)
    set prefix $here
end 2>/dev/null
set -l view none
if test -r $prefix/opt/cudaenv/current/version; read view < $prefix/opt/cudaenv/current/version; end
set view $prefix/opt/cudaenv/views/$view
"""
        follow = f"""\
    if status is-interactive; set -gx {SHELL} $fish_pid; end
    if test -r $prefix/{variables.BASH_HOOK}
        _cudaenv_set {variables.BASH_ENV} '' {quote(variables.BASH_ENV_VALUE)}
    end
"""
    body = f"    set -gx {PREFIX} $prefix\n    set -gx {VIEW} $view\n{follow}"
    for name, folders, extra in SEARCHES:
        folder, unless_conda = f"$prefix/{extra}", '; and test "$CONDA_PREFIX" != $prefix'
        if os.path.isabs(extra):
            folder, unless_conda = quote(extra), ""
        body += f"""\
    if set -q {name}; set -gx {old(name)} {SET}; else; set -gx {old(name)} {UNSET}; end
    if test -z "${name}"; set -gx {name}; end
    if test -d {folder}; and test "${name}[1]" != {folder}{unless_conda}
        set -gx {added(name)} {folder}
        set -gx {name} {folder} ${name}
    end
    set -gx {name} $view/{folders[0]} ${name}
"""
    enter = f"_cudaenv_undo\nset -l prefix {quote(prefix)}\n{choose}"
    enter += f"if test -r $view/version\n{body}    _cudaenv_point $view\nend\n"
    return PAUSE + HELPERS + _undo() + _point() + enter + _watch()


def source(variable: str, prefix: Path, name: str) -> str:
    own, usual = f'"${variable}/{name}"', quote(prefix / name)
    return f"if test -r {own}; source {own}; else if test -r {usual}; source {usual}; end\n"


def resume_conda(hook: str) -> str:
    return f'if test -n "$CONDA_PREFIX"; and test -r "$CONDA_PREFIX/{hook}"; source "$CONDA_PREFIX/{hook}"; end\n'
