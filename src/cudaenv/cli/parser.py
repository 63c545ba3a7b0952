"""The command line's grammar."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from typing import Any, NoReturn

from cudaenv import __version__
from cudaenv.errors import UsageError

Parser = argparse.ArgumentParser
SHARED: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "prefix": (
        ("-p", "--prefix"),
        {"metavar": "DIR", "help": "the env or folder (default: this project's, else the active one)"},
    ),
    "json": (("--json",), {"action": "store_true", "help": "print one JSON document, on failure too"}),
    "dry_run": (("--dry-run",), {"action": "store_true", "help": "show the plan and change nothing"}),
    "offline": (("--offline",), {"action": "store_true", "help": "make no network request"}),
    "channel": (("--channel",), {"metavar": "nvidia|conda-forge|URL", "help": "where the toolkit comes from"}),
    "gpu": (
        ("--gpu",),
        {"metavar": "A100,8.6", "help": "cards or compute capabilities of the target machine (default: detected)"},
    ),
    "driver": (("--driver",), {"metavar": "535.104", "help": "driver of the target machine (default: detected)"}),
}
FROM_ENVIRONMENT = ("channel", "gpu", "driver")
PLAN = "prefix json dry_run offline gpu driver"


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        raise UsageError("usage", message, f"run `{self.prog} --help`")


def _add(parser: Parser) -> None:
    parser.add_argument(
        "version", nargs="?", metavar="VERSION", help="11.8, 11.8.0, 12 or cu118 (default: the project's)"
    )
    parser.add_argument(
        "--profile",
        type=str.lower,
        choices=["dev", "runtime", "needed", "full"],
        help="nvcc, libraries and headers (default); libraries; only what the env lacks; everything",
    )
    parser.add_argument(
        "--with",
        dest="extras",
        action="append",
        default=[],
        metavar="NAME",
        help="also a part of CUDA: cupti, static, nsight, cudnn=8, nccl, ...",
    )
    parser.add_argument("--no-optimizer", action="store_true", help="leave bitsandbytes alone")


def _use(parser: Parser) -> None:
    parser.add_argument("version", metavar="VERSION", help="a toolkit that the prefix holds")


def _remove(parser: Parser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("version", nargs="?", metavar="VERSION", help="a toolkit that the prefix holds")
    group.add_argument("--all", action="store_true", help="leave the prefix as it was before cudaenv")


def _undo(parser: Parser) -> None:
    parser.add_argument("--forget", action="store_true", help="free what is kept for undo, and undo nothing")


def _list(parser: Parser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--available", action="store_true", help="the known releases, and which suit the machine")
    group.add_argument("--all", action="store_true", help="every prefix that you have used cudaenv on")


def _cuda(parser: Parser) -> None:
    parser.add_argument("--cuda", metavar="VERSION", help="another of the prefix's toolkits than the selected one")


def _run(parser: Parser) -> None:
    _cuda(parser)
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="-- CMD", help="the command and its arguments")


def _env(parser: Parser) -> None:
    _cuda(parser)
    parser.add_argument(
        "--format", choices=["sh", "fish", "dotenv", "module", "json"], default="sh", help="default: sh"
    )


def _optimizer(parser: Parser) -> None:
    parser.add_argument("--release", metavar="X", default="", help="install this release of bitsandbytes")
    parser.add_argument("--binary", metavar="FILE", help="use your own build of the installed release")


def _torch(parser: Parser) -> None:
    parser.add_argument(
        "version", nargs="?", default="", metavar="VERSION", help="2.7 or 2.7.1 (default: the nearest that suits)"
    )
    parser.add_argument("--cuda", metavar="X", default="", help="the CUDA of its build: 12.8, cu128 or 12")
    parser.add_argument("--allow-broken", action="store_true", help="keep the change if other packages stop importing")


def _build(parser: Parser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder, an archive, NAME==VERSION, or a git URL@REF")
    parser.add_argument(
        "--system", choices=["cmake", "make", "pip"], default="", help="which, if the source has several"
    )
    parser.add_argument("--rebuild", action="store_true", help="build even if the cache has the result")
    parser.epilog = "Options after -- go to the build; {arch}, {cuda}, {cuda_home} and {gencode} are filled in."


def _doctor(parser: Parser) -> None:
    parser.epilog = "With `-- CMD...` at the end, it also runs that command and finds what it misses."
    parser.add_argument("--fix", action="store_true", help="repair what cudaenv can, with the smallest change")
    parser.add_argument("--deep", action="store_true", help="also run torch, cuDNN and bitsandbytes in a child")
    parser.add_argument("--report", action="store_true", help="print Markdown for a bug report, without private data")


def _explain(parser: Parser) -> None:
    parser.add_argument("log", nargs="?", default="-", metavar="LOG", help="a file (default: standard input)")


def _sync(parser: Parser) -> None:
    parser.add_argument("--locked", action="store_true", help="fail if cudaenv.lock does not match cudaenv.toml")
    parser.add_argument("--allow-builds", action="store_true", help="run the builds in cudaenv.toml without asking")


def _cache(parser: Parser) -> None:
    parser.add_argument(
        "action", choices=["info", "verify", "prune"], help="sizes; check every file; drop what is unused"
    )


def _completions(parser: Parser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to print a script for")


VERBS: dict[str, tuple[str, Callable[[Parser], None] | None, str]] = {
    "add": ("install a toolkit, its hooks and the optimizer binary", _add, f"channel {PLAN}"),
    "use": ("switch to another toolkit that the prefix holds", _use, "prefix json dry_run offline"),
    "remove": ("remove a toolkit, or every trace of cudaenv", _remove, "prefix json dry_run offline"),
    "undo": ("take back the last change to the prefix", _undo, "prefix json dry_run offline"),
    "list": ("show toolkits", _list, "prefix json offline gpu driver"),
    "run": ("run a command with the toolkit", _run, "prefix"),
    "env": ("print the activation for a shell, Docker, systemd or Lmod", _env, "prefix json"),
    "optimizer": ("make bitsandbytes load the right binary", _optimizer, f"channel {PLAN}"),
    "torch": ("install the torch that suits the GPUs and driver, with its companions", _torch, f"channel {PLAN}"),
    "build": ("compile CUDA source for the prefix and install the result", _build, f"channel {PLAN}"),
    "doctor": ("find what is wrong with an env", _doctor, f"channel {PLAN}"),
    "explain": ("name the cause of a failed run from its log", _explain, "json"),
    "lock": ("write cudaenv.toml and cudaenv.lock", None, "prefix json offline"),
    "sync": ("make the prefix match its lock file or remembered request", _sync, PLAN),
    "cache": ("inspect or shrink the package cache", _cache, "json dry_run"),
    "completions": ("print a shell's completion script", _completions, ""),
}


def build(only: str = "") -> Parser:
    """Return the parser; for a quick start, with the verb `only` alone."""
    parser = _Parser(prog="cudaenv", description="CUDA toolkits side by side in a project's prefix.")
    parser.add_argument("--version", action="version", version=f"cudaenv {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for name in [only] if only in VERBS else VERBS:
        summary, own, shared = VERBS[name]
        verb = verbs.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if own:
            own(verb)
        for key in shared.split():
            names, options = SHARED[key]
            if key in FROM_ENVIRONMENT:
                options = {**options, "default": os.environ.get(f"CUDAENV_{key.upper()}", "")}
            verb.add_argument(*names, **options)
        verb.add_argument("-q", "--quiet", action="store_true", help="print only answers and errors")
        verb.add_argument("-v", "--verbose", action="count", default=0, help="show child commands; twice, tracebacks")
        verb.add_argument("--color", choices=["auto", "always", "never"], default="auto", help="default: auto")
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    rest: list[str] = []
    if words[:1] in (["build"], ["doctor"]) and "--" in words:
        words, rest = words[: words.index("--")], words[words.index("--") + 1 :]
    if words[:1] == ["build"]:  # the shell makes three words of NAME == VERSION
        words = "\0".join(words).replace("\0==\0", "==").split("\0")
    return build(words[0] if words else "").parse_args(words, argparse.Namespace(json=False, rest=rest))
