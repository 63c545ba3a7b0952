"""Progress on a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console, RenderableType
from rich.table import Column
from rich.text import Text


class _ForBytes(progress.ProgressColumn):
    """A column that stays empty for work of unknown length."""

    def __init__(self, column: progress.ProgressColumn) -> None:
        super().__init__()
        self.column = column

    def render(self, task: progress.Task) -> RenderableType:
        return Text() if task.total is None else self.column.render(task)


class Bars:
    def __init__(self, console: Console) -> None:
        byte_columns = (
            progress.BarColumn(20),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
        )
        self.progress = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            *map(_ForBytes, byte_columns),
            console=console,
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def task(self, title: str, total: int | None) -> Iterator[tuple[Callable[[int], None], Callable[[str], None]]]:
        """Yield a function that adds bytes done, and one that sets the text beside the title."""
        shown = self.progress
        task = shown.add_task(title, total=total)
        shown.start()
        try:
            yield (
                lambda count: shown.advance(task, count),
                lambda text: shown.update(task, description=f"{title}: {text}"),
            )
        finally:
            shown.remove_task(task)
            if not shown.tasks:
                shown.stop()
