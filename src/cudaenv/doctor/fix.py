"""`doctor --fix`: the plans of `add` and `optimizer`, smallest first."""

from __future__ import annotations

from cudaenv.doctor import checks
from cudaenv.doctor.finding import ERROR, FIX, Finding
from cudaenv.doctor.scene import Scene
from cudaenv.errors import CudaenvError
from cudaenv.manage import add
from cudaenv.manage.apply import Outcome
from cudaenv.manage.context import Flags
from cudaenv.manage.wanted import Options
from cudaenv.optimizer.repair import Wish
from cudaenv.probe import resolution

NEEDS_PACKAGES = ("runtime-lib-missing", "missing-dev-link")


def examine(scene: Scene) -> tuple[Scene, list[Finding]]:
    resolution.forget()
    fresh = Scene(scene.prefix, scene.machine, scene.root)
    return fresh, checks.run(fresh)


def repair(scene: Scene, findings: list[Finding], channel: str, flags: Flags) -> list[Outcome]:
    """Links and hooks first; packages only if a library is still missing after that."""
    errors = {finding.id for finding in findings if finding.severity == ERROR}
    remaining = findings

    def judge() -> None:
        nonlocal remaining
        remaining = examine(scene)[1]
        # A library that only now comes into question is the next step's business.
        if new := [f for f in remaining if f.severity == ERROR and f.id not in errors and f.fix != FIX]:
            message = "the repair would have made things worse, so it was undone"
            raise CudaenvError(
                "would-break", message, "please report this with `cudaenv doctor --report`", new[0].message
            )

    outcomes = []
    for least in ("links", "env"):
        ours = [finding for finding in remaining if finding.fix == FIX]
        if ours and (least == "links" or any(finding.id in NEEDS_PACKAGES for finding in ours)):
            about_optimizer = any("bitsandbytes" in " ".join([finding.message, *finding.evidence]) for finding in ours)
            options = Options(channel=channel, optimizer=Wish() if about_optimizer else None, least=least, judge=judge)
            outcomes.append(add.add(scene.prefix, options, flags))
    return outcomes
