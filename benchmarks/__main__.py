import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import commands, mirror, peers, repair
from cudaenv.system import cache_entries

ROWS = [*peers.ROWS, "repair", "commands"]
TOOLS = ["cudaenv", "pixi", "micromamba", "conda"]

parser = argparse.ArgumentParser(description="Time cudaenv beside its peers, and print Markdown tables.")
parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
parser.add_argument("--runs", type=int, default=3, help="of each cold install; quick commands run more often")
arguments = parser.parse_args()

home = cache_entries.claim("tools/benchmark")  # `cudaenv cache prune` frees it
with tempfile.TemporaryDirectory(prefix="benchmark-work-", dir=home) as folder:
    work = Path(folder)
    if set(arguments.rows) & set(peers.ROWS):
        peers.run(mirror.prepare(home / "benchmark-mirror"), work, arguments.rows, arguments.tools, arguments.runs)
    if "repair" in arguments.rows:
        repair.run(work, arguments.tools, arguments.runs, dict(os.environ))
    if "commands" in arguments.rows:
        commands.run(work, max(arguments.runs, 3), dict(os.environ))
