"""Prints the driver and GPUs as JSON. Run as a child, because a faulty driver can hang its caller."""

from __future__ import annotations

import json

import pynvml


def describe(index: int) -> tuple[str, tuple[int, int], str]:
    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
    return pynvml.nvmlDeviceGetName(gpu), pynvml.nvmlDeviceGetCudaComputeCapability(gpu), pynvml.nvmlDeviceGetUUID(gpu)


def query() -> dict[str, object]:
    driver, gpus, problem = "", [], ""
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpus.append(describe(index))
            except pynvml.NVMLError as error:  # a scheduler gave this card to another job, or it has failed
                problem = f"GPU {index}: {error}"
    except pynvml.NVMLError as error:
        problem = str(error)
    return {"driver": driver, "gpus": gpus, "problem": problem}


if __name__ == "__main__":
    print(json.dumps(query()))
