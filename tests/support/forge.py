"""Real conda-forge packages for tests and benchmarks, fetched through cudaenv's own cache."""

from cudaenv.conda.client import Client
from cudaenv.system import cache_entries
from cudaenv.toolkit import install, solving


def create(prefix, *specs, provided=None):
    with Client() as client:
        packages, _ = client.solve(
            [client.indexes("conda-forge")], list(specs), [], [], {**solving.virtual_packages(), **(provided or {})}
        )
        install.link(client, packages, prefix, prefix)
    return prefix


def environment(name, *specs):
    """An env that is kept in the cache between runs."""
    with cache_entries.lock(f"tools-{name}", name):
        prefix = cache_entries.find(f"tools/{name}", lambda folder: (folder / "ready").exists())
        if prefix is None:
            prefix = create(cache_entries.claim_empty(f"tools/{name}"), *specs)
            (prefix / "ready").touch()
    return prefix
