"""What a user waits for: from a broken case A to a working one, over the real conda-forge."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Sample
from benchmarks.tools import Job, Tool
from tests.test_torch import CASE_A

UV = [sys.executable, "-m", "uv", "-q"]


def broken_env(folder: Path, env: dict[str, str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    install = [*UV, "pip", "install", "--compile-bytecode", "--python", folder]
    for command in (
        [*UV, "venv", "--python", sys.executable, folder],
        [*install, "torch==2.0.1", "numpy<2"],
        [*install, "--no-deps", "nvidia-cudnn-cu11==8.7.0.84"],
    ):
        measure.timed(command, env, folder.parent)


def repaired(tool: Tool, words: list[str], env: Path, outer: dict[str, str]) -> Sample:
    tool.reset()
    broken_env(env, outer)
    sample = measure.timed([tool.program, *words, "-p", env], tool.env, env.parent)
    measure.timed([env / "bin/python", "-c", CASE_A], tool.env, env.parent)
    return sample._replace(disk=measure.disk(tool.home, env / "opt"))


def installed(tool: Tool, job: Job) -> Sample:
    tool.reset()
    return measure.timed(tool.install(job, "env"), tool.env, tool.projects)._replace(disk=measure.disk(tool.home))


def run(work: Path, names: list[str], count: int, outer: dict[str, str]) -> None:
    def report(title: str, tool: Tool, once: Callable[[], Sample]) -> None:
        sample = measure.median(once, count)
        measure.row(title, measure.duration(sample.seconds), measure.megabytes(sample.disk))
        tool.reset()

    measure.header("Case A, cold cache", "Median", "Disk")
    ours = Tool("cudaenv", work, None)
    for words in (["doctor", "--fix"], ["add", "11.8", "--no-optimizer", "--channel", "conda-forge"]):
        report(f"`cudaenv {' '.join(words[:2])}`", ours, partial(repaired, ours, words, work / "case-a", outer))
    # conda-forge has cuda-toolkit from 12.0 on; for 11.8 its whole toolkit is cudatoolkit.
    for spec in ("cudatoolkit=11.8", "cuda-toolkit=12.4.1"):
        for tool in (Tool(name, work, None) for name in names if name != "cudaenv"):
            report(f"{tool.name}, `{spec}`", tool, partial(installed, tool, Job("env", "conda-forge", [spec], [])))
