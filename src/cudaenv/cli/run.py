"""`cudaenv run`"""

from __future__ import annotations

import os
import signal
from argparse import Namespace

from cudaenv.activation import variables
from cudaenv.cli.output import Output
from cudaenv.cli.selected import prefix_and_view
from cudaenv.errors import CudaenvError, UsageError

NOT_FOUND, NOT_EXECUTABLE = 127, 126


def main(arguments: Namespace, output: Output) -> int:
    command = arguments.rest[1:] if arguments.rest[:1] == ["--"] else arguments.rest
    if not command or not command[0]:
        raise UsageError("usage", "no command to run", "give one after --, as in `cudaenv run -- nvcc --version`")
    environ = variables.apply({"PATH": os.defpath, **os.environ}, *prefix_and_view(arguments))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environ)
    except OSError as error:
        hint = "check its name and permissions; a script needs a #! line"
        output.failure(CudaenvError("no-command", f"cannot run {command[0]}: {error.strerror}", hint))
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
