"""Every other command, on a usual input and on about ten times that."""

import itertools
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import measure
from benchmarks.mirror import Mirror
from benchmarks.repair import UV
from benchmarks.tools import Tool
from cudaenv.model import releases
from cudaenv.system import dirs
from tests.support import replica, standins
from tests.support.packages import put, record

EXAMPLE = Path(__file__).parents[1] / "recipes/example-adam"
TEN_GPUS = "5.0,5.2,6.0,6.1,7.0,7.5,8.0,8.6,8.9,9.0"
STEP = "trainer-1  | [rank0]: steps: {0:3}%|\u2588\u2588  | {0}/9000 [01:{0}<09:00, 1.2it/s, loss=0.{0}]\r2026-01-01 10:00:00 INFO cuda:0 saved no checkpoint\n"


def small_channels(root: Path, minors: list[str], filler: int) -> None:
    """A label for each minor, and a conda-forge index padded to `filler` records."""
    for minor in minors:
        replica.label(root, f"cuda-{minor}.0", replica.LABELS["cuda-12.4.0"])
    replica.publish(root / "conda-forge", [record("cudatoolkit", "11.8.0")], "11.8", False, sha256=True)
    path = root / "conda-forge/linux-64/repodata.json"
    index = json.loads(path.read_bytes())
    for number in range(filler):
        entry = record(f"p{number // 20}", f"1.{number % 20}", [f"p{number // 200} >=1.0", "libgcc >=12"])
        index["packages"][entry.pop("filename")] = {**entry, "build_number": 0, "size": 1, "sha256": f"{number:064x}"}
    put(path, json.dumps(index))


def at_scale(work: Path, scale: int, count: int, outer: dict[str, str]) -> dict[str, measure.Sample]:
    minors = [f"{major}.{minor}" for major, minor in releases.known() if (major, minor) >= (11, 6)][:scale]
    small_channels(work / f"channels{scale}", minors, 100_000 * scale)
    tool = Tool("cudaenv", work, Mirror(work / f"channels{scale}").url)
    tool.reset()
    folder, found = tool.projects, {}

    def time(title: str, *words: object, before: Callable[[], object] = int, runs: int = count) -> None:
        found[title] = measure.median(lambda: (before(), cudaenv(*words))[1], runs)

    def cudaenv(*words: object) -> measure.Sample:
        return measure.timed([tool.program, *words], tool.env, folder)

    for command in (
        [*UV, "venv", "--python", sys.executable, "venv"],
        [
            *UV,
            "pip",
            "install",
            "--compile-bytecode",
            "--python",
            "venv",
            "torch==2.5.1",
            "torchvision==0.20.1",
            "bitsandbytes==0.45.5",
            "setuptools",
        ],
    ):
        measure.timed(command, outer, folder)
    for number in range(100 * scale):
        put(
            standins.distribution(folder / "venv", f"filler{number}", "1.0").with_name(f"filler{number}")
            / "__init__.py",
            "",
        )
    time("`doctor`, before any `add`", "doctor")
    found["(`python -m torch.utils.collect_env`)"] = measure.timed(
        ["venv/bin/python", "-m", "torch.utils.collect_env"],
        {**tool.env, "PATH": f"{Path(sys.executable).parent}:{tool.env['PATH']}"},
        folder,
        (0, 1),
    )
    time("`add`, reading a new index", "add", "11.8", "--channel", "conda-forge", "-p", "../other", "--dry-run", runs=1)
    runtime = ("--profile", "runtime", "--no-optimizer")
    for minor in minors:
        cudaenv("add", minor, *runtime)
    for code in ("pass", "import torch"):
        for title, switch in (("with", "1"), ("without", "0")):
            start = partial(
                measure.timed, ["venv/bin/python", "-c", code], {**tool.env, "CUDAENV_HOOKS": switch}, folder
            )
            found[f"`python -c '{code}'`, {title} the hook"] = measure.median(start, 5 * count)
    time("`--help`", "--help")
    time("`list`", "list")
    time("`doctor`", "doctor", "--gpu", "8.6")
    time("`optimizer`, with its check in a child", "optimizer", "--gpu", "8.6")
    time("`lock`", "lock")
    time("`sync`, with its check in a child", "sync", "--gpu", "8.6")
    time("`remove VERSION`", "remove", minors[0], before=lambda: cudaenv("add", minors[0], *runtime))
    time("`remove --all`", "remove", "--all", runs=1)
    with (folder / "train.log").open("w") as log:
        for step in itertools.takewhile(lambda _: log.tell() < 10_000_000 * scale, itertools.count()):
            log.write(STEP.format(step) * 100)
        log.write("NameError: name 'str2optimizer8bit_blockwise' is not defined\n")
    time("`explain`", "explain", "train.log")
    tool.reset()
    return found


def run(work: Path, count: int, outer: dict[str, str]) -> None:
    usual, large = (at_scale(work, scale, count, outer) for scale in (1, 10))
    measure.header("Command", "Usual", "Memory", "Ten times", "Memory")
    for title in usual:
        cells = (
            (measure.duration(found[title].seconds), measure.megabytes(found[title].memory)) for found in (usual, large)
        )
        measure.row(title, *itertools.chain(*cells))

    measure.header("Over the real conda-forge", "Time")
    tool = Tool("cudaenv", work, None)
    tool.reset()
    (tool.cache / "engine").unlink()
    first = measure.timed(
        [tool.program, "add", "12.4", "--channel", "conda-forge", "-p", "env", "--dry-run"], tool.env, tool.projects
    )
    measure.row("First use: fetching libmamba and the index, and solving", measure.duration(first.seconds))
    env = {**tool.env, "CUDAENV_CACHE_DIR": str(dirs.cache_dir()), "CUDAENV_CHANNEL": "conda-forge"}
    measure.timed([tool.program, "add", "12.4", "-p", "env"], env, tool.projects)
    build = [tool.program, "build", EXAMPLE, "--system", "make", "-p", "env", "--gpu"]
    for title, words in (
        ("ten architectures", [TEN_GPUS, "--rebuild"]),
        ("one GPU", ["8.6", "--rebuild"]),
        ("from the cache", ["8.6"]),
    ):
        sample = measure.median(lambda words=words: measure.timed([*build, *words], env, tool.projects), count)
        measure.row(f"`build` of the example, {title}", measure.duration(sample.seconds))
    shutil.rmtree(tool.home)
