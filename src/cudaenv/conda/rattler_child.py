"""py-rattler's one job: making the private env that holds libmambapy. It is given local files, never a network."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from pathlib import Path

import rattler

SPECS = ["python 3.12.*", "libmambapy >=2.3.3,<2.7"]


async def solve(indexes: list[list[str]]) -> list[rattler.RepoDataRecord]:
    sources = [rattler.SparseRepoData(rattler.Channel(channel), subdir, path) for channel, subdir, path, _ in indexes]
    virtual = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides(cuda=rattler.Override.string("")))
    return await rattler.solve_with_sparse_repodata(SPECS, sources, virtual_packages=virtual)


async def answer(verb: str, indexes: str = "[]", archives: str = "", target: str = "") -> object:
    if verb == "alias":
        return rattler.Channel("x").base_url.rstrip("/").removesuffix("/x")
    records = await solve(json.loads(indexes))
    if verb == "solve":
        return [{**json.loads(record.to_json()), "filename": record.file_name} for record in records]
    local = [rattler.RepoDataRecord(r, r.file_name, Path(archives, r.file_name).as_uri(), r.channel) for r in records]
    await rattler.install(local, target, cache_dir=Path(archives, "unpacked"), show_progress=False)
    return None


if __name__ == "__main__":
    print(json.dumps(asyncio.run(answer(*sys.argv[1:]))), flush=True)
    os._exit(0)  # py-rattler can crash while the interpreter shuts down
