"""The toolkit that `run` and `env` mean. It takes no lock and writes nothing."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from cudaenv.errors import CudaenvError
from cudaenv.model.versions import parse_cuda
from cudaenv.project import locate


def prefix_and_view(arguments: Namespace) -> tuple[Path, Path]:
    prefix = locate.find(arguments.prefix)
    minor = prefix.find(parse_cuda(arguments.cuda)) if arguments.cuda else prefix.current() or prefix.find()
    if not (prefix.view(minor) / "version").exists():
        raise CudaenvError(
            "not-installed", f"the files of CUDA {minor} are missing from {prefix}", "run `cudaenv sync`"
        )
    return prefix.path, prefix.view(minor)
