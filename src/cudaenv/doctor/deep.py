"""`--deep`: running the real consumers in a child."""

from __future__ import annotations

import io
from collections.abc import Iterator

from cudaenv import events
from cudaenv.doctor import explain
from cudaenv.doctor.finding import ERROR, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.model.platform import PLATFORM
from cudaenv.optimizer import repair
from cudaenv.probe import consumers


def run(scene: Scene) -> Iterator[tuple[str, Finding | None]]:
    """Each consumer that the env has, with the finding if it fails."""
    env = scene.env
    requests: dict[str, dict[str, object]] = {}
    if env and env.torch:
        requests["torch"] = {}
    if cudnn := scene.own.get("libcudnn.so.8"):
        requests["cuDNN"] = {"cudnn": str(cudnn)}
    if env and scene.cuda and scene.optimizer:
        requests["bitsandbytes"] = repair.check_request(env, scene.machine)
    for name, request in requests.items() if env else ():
        assert env
        with events.listener.step(f"Running {name}"):
            problem = consumers.ask(env, scene.environ, **request).problem
        if "libcuda.so" in problem and not scene.loaded.find(PLATFORM.driver_library, None):
            continue  # it needs the driver, and there is none
        causes = explain.explain(io.BytesIO(problem.encode())).findings
        known = next((cause for cause in causes if cause.severity == ERROR), Finding("consumer-failed", ERROR, ""))
        yield (
            name,
            known._replace(message=f"{name} fails when run. {known.message}".strip(), evidence=[problem])
            if problem
            else None,
        )
        if problem and name == "torch":
            return
