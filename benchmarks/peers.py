"""The same packages from the same loopback server, for every tool."""

import itertools
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Sample, duration, megabytes
from benchmarks.mirror import AS_PUBLISHED, LABEL, Mirror
from benchmarks.tools import Job, Tool
from cudaenv.model import recipes

DEV = recipes.load("toolkits")["profile"]["dev"]
LABEL_JOB = Job("label", LABEL, ["cuda-libraries=11.8.0"], ["11.8", "--profile", "runtime", "--channel", "nvidia"])
ARCHIVE_JOB = Job(
    "archive", "conda-forge", ["cudatoolkit=11.7.0"], ["11.7.0", "--profile", "runtime", "--channel", "conda-forge"]
)
CONDA_JOB = Job(
    "conda",
    "conda-forge",
    [f"{name}=12.4.*" for name in DEV["required"] + DEV["optional"]],
    ["12.4", "--channel", "conda-forge"],
)
COLD = {
    "label": ("Cold, `.tar.bz2` label", LABEL_JOB, 0),
    "archive": ("Cold, one large `.tar.bz2`", ARCHIVE_JOB, 0),
    "conda": ("Cold, `.conda`", CONDA_JOB, 0),
    "label-link": ("Label at 50 MB/s", LABEL_JOB, 50e6),
    "conda-link": ("`.conda` at 50 MB/s", CONDA_JOB, 50e6),
}
WARM = {"warm": ("", ""), "warm-published": (", as published", f"/{AS_PUBLISHED}")}
ROWS = [*COLD, *WARM]


def report(title: str, samples: dict[str, Sample], rate: float = 0) -> None:
    ours = samples.get("cudaenv")
    for name, sample in samples.items():
        ratio = f"{sample.seconds / ours.seconds:.1f}x" if ours and name != "cudaenv" else ""
        if rate:
            ratio = f"{ratio} (transfer {sample.seconds * rate / sample.fetched - 1:+.0%})".strip()
        measure.row(
            title, name, duration(sample.seconds), ratio, *map(megabytes, (sample.fetched, sample.memory, sample.disk))
        )
        title = ""


def link_tree(source: Path, target: Path) -> None:
    """What the cold runs fetched is kept for the warm ones, which saves minutes of unpacking."""
    if source.exists():
        subprocess.run(["cp", "-alnT", source, target], check=False)


def cold(tool: Tool, job: Job, mirror: Mirror) -> Sample:
    tool.reset()
    for path in (mirror.root / job.channel).glob("*/*"):  # else the first tool alone waits for the server's disk
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    command, before = tool.install(job, job.name), mirror.sent
    sample = measure.timed(command, tool.env, tool.projects)
    sample = sample._replace(fetched=mirror.sent - before, disk=measure.disk(tool.home))
    if job != ARCHIVE_JOB:
        link_tree(tool.cache, tool.home.with_suffix(".warm"))
    tool.reset()
    return sample


def warm(tool: Tool, count: int) -> dict[str, Sample]:
    def time(command: Callable[[], list[object]]) -> Sample:
        return measure.median(lambda: measure.timed(command(), tool.env, tool.projects), count)

    tool.reset()
    link_tree(tool.home.with_suffix(".warm"), tool.cache)
    for job, project in ((CONDA_JOB, "conda"), (LABEL_JOB, "label"), (LABEL_JOB, "both"), (CONDA_JOB, "both")):
        measure.timed(tool.install(job, project), tool.env, tool.projects)
    fresh, turns = itertools.count(), itertools.cycle([LABEL_JOB, CONDA_JOB])
    found = {
        "Second project, warm cache": time(lambda: tool.install(CONDA_JOB, f"second{next(fresh)}")),
        "Switch toolkits": time(lambda: tool.switch(next(turns), "both")),
        "Start a command": time(lambda: tool.run("conda")),
        "Start a command, by the static script": time(lambda: tool.run_script("conda")),
        "Activate in a shell": time(lambda: tool.activate("conda")),
        "Install again, nothing to do": time(lambda: tool.install(CONDA_JOB, "conda")),
    }
    tool.reset()
    return found


def run(root: Path, work: Path, rows: list[str], names: list[str], count: int) -> None:
    mirror = Mirror(root)
    tools = [Tool(name, work, mirror.url) for name in names]
    measure.header("Work", "Tool", "Median", "Against cudaenv", "Fetched", "Peak memory", "Disk")
    for title, job, rate in (COLD[row] for row in rows if row in COLD):
        mirror.rate = rate
        report(title, {tool.name: measure.median(lambda: cold(tool, job, mirror), count) for tool in tools}, rate)  # noqa: B023
    mirror.rate = 0
    for suffix, folder in (WARM[row] for row in rows if row in WARM):
        results = {name: warm(Tool(name, work, mirror.url + folder), 4 * count + 2) for name in names}
        for title in results[names[0]]:
            report(title + suffix, {name: found[title] for name, found in results.items()})
