"""Telling the interactive shell that started this command to look at the selection again."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from cudaenv.activation.variables import SHELL
from cudaenv.probe import processes


def tell_shell() -> None:
    """Send SIGURG, on which the hook's trap runs before the shell's next command. Any other program ignores it.

    A command in the background sends none, since that would cut a `wait` short.
    """
    with suppress(OSError, ValueError):
        shell = int(os.environ[SHELL])
        if processes.is_in_foreground() and shell in processes.ancestors(os.getpid()):
            os.kill(shell, signal.SIGURG)
