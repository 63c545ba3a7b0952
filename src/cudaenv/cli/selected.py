"""The prefix and the toolkit that a command which only reads means. Unless a change was cut short, it takes no lock."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import parse_cuda
from cudaenv.project import locate


def recovered_prefix(arguments: Namespace) -> Prefix:
    """Return the prefix, after taking back any change whose process was killed."""
    prefix = locate.find(arguments.prefix)
    if prefix.is_in_mid_change:
        from cudaenv.journal import journal

        journal.recover_if_abandoned(prefix)
    return prefix


def prefix_and_view(arguments: Namespace) -> tuple[Path, Path]:
    prefix = recovered_prefix(arguments)
    minor = "" if arguments.cuda else prefix.selected()
    minor = minor or prefix.find(prefix.read(check=False), parse_cuda(arguments.cuda) if arguments.cuda else ())
    if not (prefix.view(minor) / "version").exists():
        message = f"the files of CUDA {minor} are missing from {prefix}"
        raise CudaenvError("not-installed", message, "run `cudaenv sync`")
    prefix.check_executable()
    return prefix.path, prefix.view(minor)
