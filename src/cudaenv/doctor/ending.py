"""The error that ended a run, and whether an earlier complaint about CUDA has anything to do with it."""

from __future__ import annotations

import re
from typing import NamedTuple

from cudaenv.doctor.logscan import LONGEST_LINE, Block

EXCEPTION = re.compile(rb"[ \t]*((?:\w+\.)*\w*(?:Error|Exception): .*)")
OF_A_LAUNCHER = re.compile(rb"CalledProcessError|ChildFailedError|ProcessExitedException")
MAY_BE_CUDAS = re.compile(
    r"(?i)cuda|cudnn|cublas|nccl|nvcc|\bgpus?\b|\bdevices?\b|kernel|bitsandbytes|compil|build|\.(so|dll)\b|segmentation|abort"
    r"|shared memory|InternalError|XlaRuntimeError|triton"
    # What follows from a library that fell back to the CPU, or did not load:
    r"|'NoneType' object (is not callable|has no attribute '(c[a-z0-9]+_|\w*[fb]wd|split))|not defined|fp16|bf16|'Half'"
)
GPU_CODE = re.compile(r"[/\\_](cuda|cudnn|triton|cupy|nccl|cpp_extension)[/\\_.]")
NEVER_CUDAS = re.compile(r"KeyError|No space left on device|unexpected keyword argument|unrecognized arguments")
TRIES_PER_BLOCK = 50


class Ending(NamedTuple):
    position: int  # of its traceback, if it has one
    line: str
    has_traceback: bool
    frame: str = ""  # the traceback's last file

    @property
    def may_be_cudas(self) -> bool:
        return bool(MAY_BE_CUDAS.search(self.line) or GPU_CODE.search(self.frame)) and not NEVER_CUDAS.search(self.line)

    def came_after(self, position: int, evidence: str) -> bool:
        """Return whether the run went on from a complaint, to this error of another kind."""
        is_error = not self.has_traceback or re.search(r"(Error|Exception|error|fatal) *:", evidence)
        is_fatal = is_error and "warn" not in evidence.lower()
        return position < self.position and not is_fatal and not self.may_be_cudas


def last_in(block: Block, is_of_other_kind: bool = False) -> Ending | None:
    """Return the block's last exception, other than a launcher's report that its child failed."""
    text, end = block.text, len(block.text)
    for _ in range(TRIES_PER_BLOCK):
        end = max(text.rfind(b"Error: ", 0, end), text.rfind(b"Exception: ", 0, end))
        if end < 0:
            break
        start = text.rfind(b"\n", 0, end) + 1
        match = EXCEPTION.match(text[start : start + LONGEST_LINE])
        if match and not OF_A_LAUNCHER.search(match[1]):
            traceback = text.rfind(b"Traceback (most recent", 0, start)
            position = block.position_of(traceback if traceback >= 0 else start)
            frames = re.findall(rb'File "[^"\n]*?([^"\n]{0,40})"', text[max(start - LONGEST_LINE, 0) : start])
            line, frame = (part.decode(errors="replace").strip() for part in (match[1], b"".join(frames[-1:])))
            found = Ending(position, line, traceback >= 0, frame)
            if not is_of_other_kind or (found.has_traceback and not found.may_be_cudas and "nccl" not in line.lower()):
                return found
    return None
