"""Real conda-forge packages for tests and benchmarks, fetched through cudaenv's own cache."""

from cudaenv.conda import cache
from cudaenv.conda.client import Client
from cudaenv.system import dirs, files, locks
from cudaenv.toolkit import install, resolve


def create(prefix, *specs, provided=None):
    with Client() as client:
        packages, _ = client.solve(
            [client.indexes("conda-forge")], list(specs), [], [], {**resolve.virtual_packages(), **(provided or {})}
        )
        missing = [package for package in packages if not cache.held_sha256(package)]
        install.link(client, packages, missing, prefix, prefix)
    return prefix


def environment(name, *specs):
    """An env that is kept in the cache between runs."""
    prefix = dirs.cache_dir() / "tools" / name
    with locks.held(dirs.cache_dir() / "locks" / f"tools-{name}", name):
        if not (prefix / "ready").exists():
            files.remove(prefix)
            (create(prefix, *specs) / "ready").touch()
    return prefix
