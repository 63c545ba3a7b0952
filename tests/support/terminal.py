"""An interactive shell on a terminal."""

import itertools
import json
import os

import pexpect

from tests.support.user import DUMP

FLAGS = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"], "dash": []}


class Terminal:
    def __init__(self, user, shell, env=None):
        self.user, self.name, self.numbers = user, os.path.basename(shell), itertools.count()
        variables = user.environment({"TERM": "dumb", "PROMPT_COMMAND": None, **(env or {})})
        self.child = pexpect.spawn(
            shell, [*FLAGS[self.name], "-i"], cwd=user.folder, env=variables, dimensions=(50, 999)
        )
        self.child.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.delayafterclose = self.child.ptyproc.delayafterclose = 0.01
        self.child.close(force=True)

    def type(self, line):
        """Enter one command line, and wait for its end. Returns what the terminal showed."""
        number = next(self.numbers)
        self.child.sendline(f"{line}; echo 'ended' {number}")
        self.child.expect_exact(f"ended {number}")
        return self.child.before.decode(errors="replace")

    def output(self, command, before="true"):
        self.type(f"{before} && {command} > said")
        return (self.user.folder / "said").read_text()

    def variables(self, before="true"):
        return json.loads(self.output(DUMP, before))

    def activate(self, prefix):
        return f"source {prefix}/bin/activate.fish" if self.name == "fish" else f". {prefix}/bin/activate"
