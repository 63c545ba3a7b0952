"""The releases of torch's own companions that go with a release of torch (`recipes/torch.toml`)."""

from __future__ import annotations

from cudaenv.model import recipes
from cudaenv.model.versions import Version, dotted, numbers


def release_for(name: str, torch: Version) -> str:
    """Return the companion's release for this torch; empty if there is no rule."""
    rule = recipes.load("torch")["companions"].get(name)
    if not rule or len(torch) != 3:
        return ""
    if exception := rule["exceptions"].get(dotted(torch)):
        return str(exception)
    if not numbers(rule["first_torch"]) <= torch[:2] <= numbers(rule["last_torch"]):
        return ""
    return dotted((rule["major"], torch[1] + rule["minor_offset"], torch[2]))
