"""GPUs as people name them: by compute capability, or by the card (`recipes/gpus.toml`)."""

import re
from typing import NamedTuple

from cudaenv.errors import UsageError
from cudaenv.model import recipes
from cudaenv.model.versions import Version, dotted, numbers

CAPABILITY = r"(?:sm_?|compute_)?([3-9]|1[0-9])\.?([0-9])[af]?(?:\+ptx)?"
HINT = 'write it as "RTX 4090", A100,T4 or 8.6; `nvidia-smi --query-gpu=compute_cap --format=csv` prints yours'


class Gpu(NamedTuple):
    name: str  # empty if only its capability was given
    capability: Version
    uuid: str = ""

    @property
    def title(self) -> str:
        capability = f"compute capability {dotted(self.capability)}"
        return f"{self.name} ({capability})" if self.name else capability


def parse(text: str) -> tuple[Gpu, ...]:
    """Parse "7.0,8.6", "sm_86", "8.6;9.0+PTX", "5090" or "RTX 4090, A100"."""
    found: list[Gpu] = []
    for piece in [piece.strip() for piece in re.split("[,;]", text) if piece.strip()] or [text]:
        matches = [re.fullmatch(CAPABILITY, word) for word in piece.lower().split()]
        if matches and all(matches):
            found += [Gpu("", (int(match[1]), int(match[2]))) for match in matches if match]
        else:
            found.append(Gpu(" ".join(piece.split()), _of_card(piece)))
    return tuple(found)


def capabilities(text: str) -> tuple[Version, ...]:
    return tuple(gpu.capability for gpu in parse(text))


def _of_card(name: str) -> Version:
    data = recipes.load("gpus")
    plain = re.sub(r"^\d\d? ?X ?", "", re.sub(r"[^A-Z0-9]+", " ", name.upper()).strip())  # as in 4xA100

    def holds(pattern: str) -> bool:
        return re.search(rf"(?<![A-Z0-9])(?:{pattern})(?![0-9])", plain) is not None

    found = [numbers(capability) for capability, patterns in data["cards"].items() if holds("|".join(patterns))]
    found = [] if re.search(data["other"], plain) else found
    if len(found) > 1:
        raise UsageError("bad-gpu", f"{name!r} seems to name several cards", "put commas between them")
    if not found and holds(data["ambiguous"]):
        raise UsageError(
            "bad-gpu", f"cards of several generations are called {name!r}", f"give its whole name, or {HINT}"
        )
    if not found:
        raise UsageError("bad-gpu", f"{name!r} is neither a compute capability nor a card that cudaenv knows", HINT)
    return found[0]
