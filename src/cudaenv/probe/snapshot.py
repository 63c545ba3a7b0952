"""All that planners and checks read: the prefix, its Python and packages, the machine, the folder and the variables."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NoReturn

from cudaenv.model.prefix import Prefix
from cudaenv.model.state import State
from cudaenv.probe import project_root

if TYPE_CHECKING:
    from cudaenv.probe.machine import Machine
    from cudaenv.probe.python import Env


class Snapshot:
    """Frozen: each fact is read once, when it is first asked for, since asking Python and the driver takes time."""

    prefix: Prefix
    state: State
    gpu: str  # --gpu
    driver: str  # --driver
    stored_target: tuple[str, str]  # the gpu and driver that hold where no GPU is detected
    working_folder: Path
    variables: Mapping[str, str]

    def __init__(
        self,
        prefix: Prefix,
        gpu: str = "",
        driver: str = "",
        stored_target: tuple[str, str] | None = None,
        state: State | None = None,
    ) -> None:
        state = state or prefix.read()
        vars(self).update(
            prefix=prefix,
            state=state,
            gpu=gpu,
            driver=driver,
            stored_target=stored_target or (state["gpu"], state["driver"]),
            working_folder=Path.cwd(),
            variables=MappingProxyType(dict(os.environ)),
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a snapshot is frozen")

    def renewed(self) -> Snapshot:
        """Return a new snapshot of the same prefix and target, for after a change."""
        return Snapshot(self.prefix, self.gpu, self.driver, self.stored_target)

    def supposing(self, env: Env) -> Snapshot:
        """Return a snapshot in which the env is as a change would leave it, to plan what follows that change."""
        future = Snapshot(self.prefix, self.gpu, self.driver, self.stored_target, self.state)
        vars(future)["env"] = env
        return future

    @cached_property
    def folder(self) -> Path:
        """The project's root, which is the working folder or one above it."""
        return project_root.find(self.working_folder)

    @cached_property
    def env(self) -> Env | None:
        from cudaenv.probe import python

        has_checkout = os.path.isfile(self.working_folder / "bitsandbytes/__init__.py")
        return python.inspect(self.prefix, self.working_folder if has_checkout else self.folder)

    @cached_property
    def machine(self) -> Machine:
        from cudaenv.probe import machine

        return machine.target(self.gpu, self.driver, self.stored_target)
