"""What every verb that changes a prefix starts from."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from cudaenv.conda.client import Client
from cudaenv.journal import journal
from cudaenv.journal.journal import Journal
from cudaenv.model.prefix import Prefix
from cudaenv.probe.snapshot import Snapshot


@contextmanager
def opened(prefix: Prefix, arguments: Namespace) -> Iterator[tuple[Journal, Snapshot, Client]]:
    """Hold the prefix, and yield its journal, a snapshot of it, and access to channels."""
    with journal.opened(prefix, arguments.command, arguments.dry_run) as held, Client(arguments.offline) as client:
        yield held, Snapshot(prefix, arguments.gpu, arguments.driver), client
