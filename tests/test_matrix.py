"""Every release of bitsandbytes against every torch CUDA and GPU. The oracle is the release's own loader.

The table in docs/optimizer.md is compared with the outcome; UPDATE_DOCS=1 rewrites it.
"""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from cudaenv.actions.binaries import PlaceBinaries, RemoveBinaries
from cudaenv.errors import CudaenvError
from cudaenv.journal import journal
from cudaenv.model.desired import nothing, unresolved
from cudaenv.model.gpus import capabilities
from cudaenv.model.prefix import Prefix
from cudaenv.model.versions import numbers
from cudaenv.optimizer import choice, package, rules
from cudaenv.planning import toolkits
from cudaenv.probe.snapshot import Snapshot
from tests.support import forge, standins, wheels
from tests.support.user import site

pytestmark = pytest.mark.large
LISTED = "0.35.4 0.37.2 0.38.1 0.39.1 0.40.2 0.41.1 0.41.3.post2 0.42.0 0.43.0 0.43.1 0.43.3 0.44.1 0.45.0 0.45.5 0.46.1 0.47.0 0.48.2 0.49.2 0.50.2 0.51.0"
BETWEEN = "0.36.0.post2 0.37.1 0.40.0.post4 0.40.1 0.44.0 0.45.3 0.50.0"
CUDAS = ("11.7", "11.8", "12.1", "12.4", "12.8", "13.0")
GPUS = ("60", "70", "86", "89", "90", "120", "86 61")
TORCHES = {"11": "torch==2.0.1", "12": "torch==2.5.1", "13": "torch"}
PAGE = Path(__file__).parents[1] / "docs/optimizer.md"


@cache
def machine_code(inode, path):
    """By NVIDIA's own tool. Only an older one reads sm_35, and only a newer one sm_120."""
    for version in ("12.8", "12.1"):
        tool = forge.environment(f"cuobjdump-{version}", f"cuda-cuobjdump={version}") / "bin/cuobjdump"
        result = subprocess.run([tool, "-lelf", path], capture_output=True, text=True)
        if not result.returncode:
            return {int(number) for number in re.findall(r"sm_(\d+)\.cubin", result.stdout)}
    raise AssertionError(result.stderr)


def covers(path, gpus):
    held = machine_code(path.stat().st_ino, path)
    return all(any(arch // 10 == gpu // 10 and arch <= gpu for arch in held) for gpu in map(int, gpus.split()))


def apply(prefix, cuda, actions):
    """Give the prefix links for this CUDA, without the checks: the test's own oracle does those."""
    desired = nothing() | {
        "toolkits": {cuda: unresolved(numbers(cuda), "needed") | {"version": cuda}},
        "selected": cuda,
    }
    with journal.opened(prefix, "matrix") as held:
        snapshot = Snapshot(prefix)
        held.apply(toolkits.plan(snapshot, desired, actions, [], None), snapshot)


def cell(user, prefix, shipped, cuda, gpus, driver):
    """ "=" works as shipped, "+" works once repaired, "-" cannot work."""
    if repair := prefix.read()["repair"]:
        apply(prefix, cuda, [RemoveBinaries(repair)])
    state, env = prefix.read(), Snapshot(prefix).env
    copy = package.find(env)
    target = choice.Target(env, capabilities(gpus), {})
    if (fault := rules.import_fault(copy.release, env, target.gpus)) and "crashes" in fault.text:
        assert standins.loaded_binary(user, [prefix.python], {**driver, "TEST_GPUS": gpus}) == ""
        return "-"
    try:
        found = choice.binaries(target, copy, package.own_binaries(prefix, copy, state["repair"]), None, None)
    except CudaenvError as error:
        assert not [path for path in shipped.glob(f"libbitsandbytes_cuda{cuda[:2]}*") if covers(path, gpus)]
        assert ("no release can serve" in error.hint) == ((cuda[:2], gpus) in IMPOSSIBLE), error.hint
        assert "no release can serve" in error.hint or f"--release {OLDEST[cuda[:2], gpus]}`" in error.hint
        return "-"
    apply(prefix, cuda, [PlaceBinaries(copy.folder, found.placements)] if found.placements else [])
    loaded = standins.loaded_binary(user, [prefix.python], {**driver, "TEST_GPUS": gpus})
    assert loaded == found.opened, (cuda, gpus)
    assert covers(copy.folder / loaded, gpus)
    assert f"libcublas.so.{cuda[:2]}" in user.run("readelf", "-d", copy.folder / loaded).stdout
    return "+" if loaded in found.placements else "="


IMPOSSIBLE = {("11", "120"), ("13", "60"), ("13", "70"), ("13", "86 61")}
OLDEST = {
    ("11", "90"): "0.36.0.post2",
    ("12", "120"): "0.45.3",
    **{("12", gpus): "0.37.1" for gpus in ("60", "70", "86 61")},
}
OLDEST.update(
    {
        (major, gpus): release
        for major, release in (("12", "0.36.0.post2"), ("13", "0.48.0"))
        for gpus in GPUS
        if (major, gpus) not in OLDEST
    }
)


@pytest.mark.parametrize("release", f"{LISTED} {BETWEEN}".split())
def test_every_cell_works_or_has_a_true_reason(real, tmp_path, release):
    shipped = wheels.bitsandbytes(real, real.uv_venv(name="donor"), release)
    driver, row = standins.driver(tmp_path / "driver"), []
    for cuda in CUDAS:
        prefix = Prefix(real.folder / cuda[:2])
        if not prefix.path.exists():
            real.install(real.uv_venv(name=prefix.path), TORCHES[cuda[:2]])
            subprocess.run(
                [f"rm -r {site(prefix.path)}/torch {site(prefix.path)}/tr*-info {site(prefix.path)}/torch-*"],
                shell=True,
                check=True,
            )
            wheels.bitsandbytes(real, prefix.path, release)
        shutil.rmtree(site(prefix.path) / "torch/__pycache__", ignore_errors=True)
        # The real torch would have loaded these.
        loads = "import ctypes, glob\n" + "".join(
            f"[ctypes.CDLL(p) for p in glob.glob('{site(prefix.path)}/nvidia/*/lib/lib{name}.so*')]\n"
            for name in ("cudart", "nvJitLink", "cublasLt", "cublas", "cusparse", "curand")
        )
        standins.torch(prefix.path, cuda, preamble=loads)
        row.append("".join(cell(real, prefix, shipped, cuda, gpus, driver) for gpus in GPUS))
    line = f"| {release} | " + " | ".join(f"`{cells}`" for cells in row) + " |"
    print(line)
    if release in LISTED.split() and os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(re.sub(rf"(?m)^\| {re.escape(release)} \|.*$", line, PAGE.read_text()))
    assert release in BETWEEN.split() or line in PAGE.read_text()
