"""`--deep`: running the real consumers in a child."""

from __future__ import annotations

import io
from collections.abc import Iterator

from cudaenv import events
from cudaenv.doctor import explain
from cudaenv.doctor.finding import ERROR, Finding
from cudaenv.doctor.inspection import Inspection
from cudaenv.model.platform import PLATFORM
from cudaenv.probe import consumers


def run(inspection: Inspection) -> Iterator[tuple[str, Finding | None]]:
    """Yield each consumer that the env has, with the finding if it fails."""
    env = inspection.env
    requests: dict[str, dict[str, object]] = {}
    if env and env.torch:
        requests["torch"] = {}
    if cudnn := inspection.own.get("libcudnn.so.8"):
        requests["cuDNN"] = {"cudnn": str(cudnn)}
    if env and inspection.cuda and inspection.optimizer:
        requests["bitsandbytes"] = consumers.optimizer_request(env, inspection.machine)
    for name, request in requests.items() if env else ():
        assert env
        with events.listener.step(f"Running {name}"):
            problem = consumers.ask(env, inspection.environ, **request).problem
        if "libcuda.so" in problem and not inspection.loaded.find(PLATFORM.driver_library, None):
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
