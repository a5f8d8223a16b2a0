"""Compiling a method with `torch.compile`, and doing without it where that fails."""

import logging
import os
import shutil
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from cassikit.errors import CassiError, unknown
from cassikit.methods.method import Method
from cassikit.plugin.interfaces import Denoiser

logger = logging.getLogger(__name__)


COMPILE_MODES = ("auto", "on", "off")
#: Dynamo allows 8 versions of a function. Three denoisers on three shapes of patch already need more.
MOST_VERSIONS = 32


class Compilation:
    """Compiles a method's denoisers in place, or the whole network if it has none.

    Stages share their code, so this compiles once. A module whose class sets `compiles_alone` is compiled in
    place of the denoiser round it or within it. `auto` compiles for long jobs on a GPU alone, since on the
    CPU the fused kernels need no waiting.

    Attributes:
        modules: those that are compiled.
        compiled_last_step: whether the last `step` spent time on compiling.
    """

    def __init__(self, method: Method, mode: str, device: torch.device, long_job: bool = False) -> None:
        self.modules: list[nn.Module] = []
        self.compiled_last_step = False
        if mode not in COMPILE_MODES:
            raise unknown("compile mode", mode, COMPILE_MODES)
        on_gpu = device.type == "cuda"
        if not method.learned or mode == "off" or (mode == "auto" and not (long_job and on_gpu)):
            return
        if missing := _missing(device):
            if mode == "on":
                raise CassiError(f"--compile on needs {missing}. Provide that, or leave the flag out.")
            logger.warning("Running without torch.compile, which needs %s.", missing)
            return
        # Dynamo counts versions, and learns which sizes vary, for the whole process. Without this, a method's
        # speed would depend on those that ran before it.
        torch.compiler.reset()
        self.modules = _repeated(method.network) or [method.network]
        for module in self.modules:
            module.compile(dynamic=False if on_gpu else None)

    def step[T](self, work: Callable[[], T], rare: bool = False) -> T:
        """Do one reconstruction, or one forward and backward pass. If compiling fails, do it uncompiled.

        Work on a `rare` shape is not worth compiling.
        """
        self.compiled_last_step = False
        if not self.modules:
            return work()
        if rare:
            with torch.compiler.set_stance("force_eager"):
                return work()
        from torch._dynamo import config, exc, utils

        graphs = utils.counters["stats"]["unique_graphs"]
        try:
            with config.patch(recompile_limit=max(config.recompile_limit, MOST_VERSIONS)):
                result = work()
            self.compiled_last_step = utils.counters["stats"]["unique_graphs"] != graphs
            return result
        except exc.TorchDynamoException as error:
            cause = str(error).strip().partition("\n\n")[0].replace("\n", " ")
            logger.warning("Running without torch.compile, which failed: %.300s", cause)
        for module in self.modules:
            module._compiled_call_impl = None
        self.modules, self.compiled_last_step = [], True
        return work()


def _repeated(module: nn.Module) -> list[nn.Module]:
    if getattr(module, "compiles_alone", False):
        return [module]
    within = [part for child in module.children() for part in _repeated(child)]
    return within or ([module] if isinstance(module, Denoiser) else [])


def _missing(device: torch.device) -> str:
    """What compiling for this device needs and the machine lacks, in words."""
    if device.type == "cuda":
        needs = {
            "Triton": find_spec("triton") is not None,
            "a GPU of compute capability 7 or more": torch.cuda.get_device_capability(device)[0] >= 7,
            "a C compiler, such as gcc": _has_any(os.environ.get("CC", "gcc"), "clang", "cl"),
        }
    else:
        needs = {"a C++ compiler, such as g++": _has_any(os.environ.get("CXX", "g++"), "clang++", "cl")}
    folders = sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY")
    needs["Python.h, from Python's development package"] = any(
        folder and Path(folder, "Python.h").exists() for folder in folders
    )
    return " and ".join(need for need, met in needs.items() if not met)


def _has_any(*programs: str) -> bool:
    return any(map(shutil.which, programs))
