"""Choosing the device and the precision."""

import os
import platform
from contextlib import AbstractContextManager
from typing import Any

import torch

from cassikit.errors import CassiError, unknown
from cassikit.methods.method import Method
from cassikit.runtime.distributed import world_size

PRECISIONS = ("auto", "fp32", "bf16")


def pick_device(name: str = "auto") -> torch.device:
    """The named device. `auto` is a CUDA GPU if there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and world_size() > 1:  # Each process has its own GPU.
        index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if index >= count:
            raise CassiError(f"More processes were started than the {count} GPUs here. Start one for each.")
        name = f"cuda:{index}"
        torch.cuda.set_device(name)
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise CassiError(f"--device {name} cannot be used: {cause}. Try --device cpu.") from error


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return f"{platform.machine()} {device.type.upper()}"
    threads, vectors = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} CPU ({vectors}), {threads} thread{'s' * (threads > 1)}"


def pick_precision(name: str, device: torch.device, method: Method, training: bool = False) -> str:
    """`fp32` or `bf16`. `auto` takes bf16 where the device gains and, to infer, the method loses nothing."""
    if name not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)
    if name != "auto":
        return name
    suits = method.learned and (training or method.network.suits_bf16)
    return "bf16" if suits and _bf16_is_faster(device) else "fp32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def _bf16_is_faster(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Where bf16 is emulated it is slower, and where it is native it is near twice as fast.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return device.type == "cpu" and bool(native)
