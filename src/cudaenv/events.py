"""How the library tells a user interface what is going on. The default listener ignores everything."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Listener:
    def note(self, message: str) -> None:
        """Something the user should know."""

    def notice(self, message: str) -> None:
        """Something that is shown even with `-q`."""

    def warn(self, message: str) -> None:
        """Something the user may have to act on."""

    def detail(self, message: str) -> None:
        """Something for `-v`."""

    @contextmanager
    def step(self, title: str) -> Iterator[Callable[[str], None]]:
        """Work of unknown length. The callable replaces the text shown beside the title."""
        yield lambda text: None

    @contextmanager
    def transfer(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Work on `total` bytes. The callable reports further bytes done, from any thread."""
        yield lambda count: None


listener = Listener()
