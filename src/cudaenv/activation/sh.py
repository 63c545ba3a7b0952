"""Activation for sh, bash and zsh. The scripts start no process, print nothing and survive `set -eu`."""

from __future__ import annotations

from pathlib import Path
from shlex import quote

from cudaenv.activation.variables import OURS, PREFIX, SEARCHES, SET, SETTINGS, UNSET, VIEW, added, old

SUFFIX = ".sh"
VENV_SCRIPT = "bin/activate"
VENV_FUNCTION = rb"^deactivate *\(\) *\{.*\n"


def deactivate() -> str:
    script = ""
    for name, suffix, _ in SETTINGS:
        script += f"""\
if [ -n "${{{old(name)}-}}" ] && [ "${{{name}-}}" = "${{{VIEW}-}}{suffix}" ]; then
    if [ "${old(name)}" = {UNSET} ]; then unset {name}; else export {name}="${{{old(name)}#{SET}}}"; fi
fi
"""
    for name, _, _ in SEARCHES:
        script += f"""\
if [ -n "${{{name}+set}}" ]; then
    _cudaenv_rest="${name}:" _cudaenv_kept='' _cudaenv_extra="${{{added(name)}-:}}"
    while [ -n "$_cudaenv_rest" ]; do
        _cudaenv_entry="${{_cudaenv_rest%%:*}}" _cudaenv_rest="${{_cudaenv_rest#*:}}"
        case "$_cudaenv_entry" in
            {" | ".join(OURS)}) ;;
            "$_cudaenv_extra") _cudaenv_extra=: ;;
            *) _cudaenv_kept="$_cudaenv_kept:$_cudaenv_entry" ;;
        esac
    done
    {name}="${{_cudaenv_kept#:}}"
    if [ -z "${name}" ] && [ "${{{old(name)}-}}" = {UNSET} ]; then unset {name}; fi
fi
"""
    records = [*(old(item.name) for item in (*SETTINGS, *SEARCHES)), *(added(item.name) for item in SEARCHES)]
    return (
        script
        + f"unset {PREFIX} {VIEW} {' '.join(records)}\n"
        + "unset _cudaenv_rest _cudaenv_kept _cudaenv_extra _cudaenv_entry\n"
    )


def activate(prefix: Path, view: Path | None = None) -> str:
    """Return the activation script. Without `view`, an interactive shell follows `use`, and a script does not."""
    root = prefix / "opt/cudaenv"
    marker = quote(f"{view or root / 'current'}/version")
    choose = f"{VIEW}={quote(str(view))}"
    if view is None:
        choose = f"""case $- in
    *i*) {VIEW}={quote(f"{root}/current")} ;;
    *) IFS= read -r {VIEW} < {marker}; {VIEW}={quote(f"{root}/views/")}"${VIEW}" ;;
esac"""
    body = f"{choose}\nexport {VIEW} {PREFIX}={quote(str(prefix))}\n"
    for name, suffix, when in SETTINGS:
        body += f"""\
if [ -e "${VIEW}/{when}" ]; then
    if [ -n "${{{name}+set}}" ]; then export {old(name)}="{SET}${name}"; else export {old(name)}={UNSET}; fi
    export {name}="${{{VIEW}}}{suffix}"
fi
"""
    for name, folders, extra in SEARCHES:
        folder = quote(str(prefix / extra))
        rest = f"${{{name}:+:${name}}}"
        body += f"""\
if [ -n "${{{name}+set}}" ]; then export {old(name)}={SET}; else export {old(name)}={UNSET}; fi
case "${{{name}-}}:" in
    {folder}:*) ;;
    *) if [ -d {folder} ]; then export {added(name)}={folder}; {name}="${{{added(name)}}}{rest}"; fi ;;
esac
export {name}="{":".join(f"${VIEW}/{entry}" for entry in folders)}{rest}"
"""
    # The body is not indented, because a quoted path may hold a line break.
    return f"{deactivate()}if [ -r {marker} ]; then\n{body}fi\n"


def source(path: Path) -> str:
    return f"if [ -r {quote(str(path))} ]; then . {quote(str(path))}; fi\n"


def source_if_active(prefix: Path, path: Path) -> str:
    return f'if [ "${{{PREFIX}-}}" = {quote(str(prefix))} ]; then\n{source(path)}fi\n'


def resume_conda(hook: str) -> str:
    return f'if [ -n "${{CONDA_PREFIX-}}" ] && [ -r "$CONDA_PREFIX/{hook}" ]; then . "$CONDA_PREFIX/{hook}"; fi\n'
