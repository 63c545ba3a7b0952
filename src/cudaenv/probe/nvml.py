"""Prints the driver and GPUs as JSON. Run as a child, because a sick driver can hang its caller."""

from __future__ import annotations

import json

import pynvml


def query() -> dict[str, object]:
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        gpus = [
            (
                pynvml.nvmlDeviceGetName(gpu),
                pynvml.nvmlDeviceGetCudaComputeCapability(gpu),
                pynvml.nvmlDeviceGetUUID(gpu),
            )
            for gpu in handles
        ]
        return {"driver": pynvml.nvmlSystemGetDriverVersion(), "gpus": gpus}
    except pynvml.NVMLError as error:
        return {"problem": str(error)}


if __name__ == "__main__":
    print(json.dumps(query()))
