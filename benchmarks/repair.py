"""What a user waits for: from a broken case A to a working one, over the real conda-forge."""

import shutil
import sys
from pathlib import Path

from benchmarks import measure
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


def run(work: Path, names: list[str], outer: dict[str, str]) -> None:
    measure.header("Case A, cold cache", "Time", "Disk")
    ours, env = Tool("cudaenv", work, None), work / "case-a"
    for words in (["doctor", "--fix"], ["add", "11.8", "--no-optimizer", "--channel", "conda-forge"]):
        ours.reset()
        broken_env(env, outer)
        sample = measure.timed([ours.program, *words, "-p", env], ours.env, work)
        measure.timed([env / "bin/python", "-c", CASE_A], ours.env, work)
        measure.row(
            f"`cudaenv {' '.join(words[:2])}`",
            measure.duration(sample.seconds),
            measure.megabytes(measure.disk(ours.home, env / "opt")),
        )
    ours.reset()
    # conda-forge has cuda-toolkit from 12.0 on; for 11.8 its whole toolkit is cudatoolkit.
    for job in (
        Job("a", "conda-forge", ["cudatoolkit=11.8"], []),
        Job("b", "conda-forge", ["cuda-toolkit=12.4.1"], []),
    ):
        for tool in (Tool(name, work, None) for name in names if name != "cudaenv"):
            tool.reset()
            sample = measure.timed(tool.install(job, "env"), tool.env, tool.projects)
            measure.row(
                f"{tool.name}, `{job.specs[0]}`",
                measure.duration(sample.seconds),
                measure.megabytes(measure.disk(tool.home)),
            )
            tool.reset()
