"""A setuptools plugin that tells cudaenv what a build is about to compile. It changes nothing in the build.

It runs in the env's Python, which may be 3.8, and prints one line just before the commands that make the wheel.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from types import FunctionType
from typing import Any

SOURCE = "CUDAENV_BUILD_SOURCE"
REPORT = "cudaenv-extensions: "


def _report(distribution: Any) -> None:
    def words(value: Any) -> list[str]:
        groups = [value.get("cxx", [])] if isinstance(value, dict) else [value or []]
        return [str(word) for group in groups for word in group]

    def gathered(*fields: str) -> list[str]:
        extensions = distribution.ext_modules or []
        return [word for extension in extensions for field in fields for word in words(getattr(extension, field))]

    distribution.get_command_class("build_ext")  # which puts it into cmdclass
    classes = [base for one in (type(distribution), *distribution.cmdclass.values()) for base in one.__mro__]
    # A function that was patched into a stock class still has the globals of its own module.
    functions = [value for one in classes for value in vars(one).values() if isinstance(value, FunctionType)]
    modules = {one.__module__ for one in classes} | {one.__globals__.get("__name__", "") for one in functions}
    report = {
        "sources": gathered("sources"),
        "arguments": gathered("extra_compile_args", "extra_link_args", "extra_objects"),
        "libraries": gathered("libraries") + [name for name, _ in distribution.libraries or []],
        "modules": sorted(modules),
        "compilers": [os.environ.get(name, "") for name in ("CC", "CXX", "LDSHARED", "CFLAGS", "CXXFLAGS", "LDFLAGS")],
    }
    print("\n" + REPORT + json.dumps(report), flush=True)


def watch(distribution: Any) -> None:
    """Called by setuptools for each Distribution. Those of other projects, which this build builds, are ignored."""
    if os.path.realpath(os.environ.get(SOURCE, os.devnull)) != os.getcwd():
        return
    run_commands = distribution.run_commands

    def report_and_run() -> Any:
        with suppress(Exception):  # without a report, there is only no count and no early stop
            if "bdist_wheel" in distribution.commands:
                _report(distribution)
        return run_commands()

    distribution.run_commands = report_and_run
