"""Activation for fish, which keeps variables whose names end in PATH as lists."""

from __future__ import annotations

from pathlib import Path

from cudaenv.activation.variables import OURS, PREFIX, SEARCHES, SET, SETTINGS, UNSET, VIEW, added, old

SUFFIX = ".fish"
VENV_SCRIPT = "bin/activate.fish"
VENV_FUNCTION = rb"^function deactivate\b.*\n"


def quote(text: str | Path) -> str:
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def deactivate() -> str:
    script = ""
    for name, suffix, _ in SETTINGS:
        script += f"""\
if set -q {old(name)}; and test "${name}" = "${VIEW}{suffix}"
    if test "${old(name)}" = {UNSET}
        set -eg {name}
    else
        set -gx {name} (string split -m 1 : -- "${old(name)}")[2]
    end
end
"""
    for name, _, _ in SEARCHES:
        script += f"""\
if set -q {name}
    set -l kept
    set -l entry
    for entry in ${name}
        switch $entry
            case {" ".join(map(quote, OURS))}
            case '*'
                set -a kept $entry
        end
    end
    if set -q {added(name)}; and set -l index (contains -i -- "${added(name)}" $kept)
        set -e kept[$index]
    end
    if test -z "$kept"; and test "${old(name)}" = {UNSET}
        set -eg {name}
    else if test "$kept" != "${name}"
        set -gx {name} $kept
    end
end
"""
    records = [*(old(item.name) for item in (*SETTINGS, *SEARCHES)), *(added(item.name) for item in SEARCHES)]
    return script + "".join(f"set -eg {name}\n" for name in (PREFIX, VIEW, *records)) + "true\n"


def activate(prefix: Path, view: Path | None = None) -> str:
    root = prefix / "opt/cudaenv"
    marker = quote(f"{view or root / 'current'}/version")
    body = f"set -gx {PREFIX} {quote(prefix)}\nset -gx {VIEW} {quote(view or root / 'current')}\n"
    if view is None:
        body += f"""\
if not status is-interactive
    read -l minor < {marker}
    set -gx {VIEW} {quote(f"{root}/views/")}$minor
end
"""
    for name, suffix, when in SETTINGS:
        body += f"""\
if test -e "${VIEW}/{when}"
    if set -q {name}; set -gx {old(name)} "{SET}${name}"; else; set -gx {old(name)} {UNSET}; end
    set -gx {name} "${VIEW}{suffix}"
end
"""
    for name, folders, extra in SEARCHES:
        folder = quote(prefix / extra)
        body += f"""\
if set -q {name}; set -gx {old(name)} {SET}; else; set -gx {old(name)} {UNSET}; end
if test -z "${name}"; set -gx {name}; end
if test -d {folder}; and test "${name}[1]" != {folder}
    set -gx {added(name)} {folder}
    set -gx {name} {folder} ${name}
end
set -gx {name} {" ".join(f"${VIEW}/{entry}" for entry in folders)} ${name}
"""
    return f"{deactivate()}if test -r {marker}\n{body}end\ntrue\n"


def source(path: Path) -> str:
    return f"if test -r {quote(path)}; source {quote(path)}; end\n"


def source_if_active(prefix: Path, path: Path) -> str:
    return f'if test "${PREFIX}" = {quote(prefix)}\n{source(path)}end\n'


def resume_conda(hook: str) -> str:
    return f'if test -n "$CONDA_PREFIX"; and test -r "$CONDA_PREFIX/{hook}"; source "$CONDA_PREFIX/{hook}"; end\n'
