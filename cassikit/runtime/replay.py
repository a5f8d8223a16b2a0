"""Recording a GPU's work as CUDA graphs, so that a repeat costs one launch and no Python."""

import copy
import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cassikit.methods.method import Method
from cassikit.operators.base import Operator
from cassikit.operators.optics import Blur, Dispersion
from cassikit.operators.single import SingleDisperser
from cassikit.operators.stack import Stack
from cassikit.plugin.interfaces import Traits

logger = logging.getLogger(__name__)

Input = Tensor | Operator | None
#: All that these parts of a camera do follows from their buffers and their public attributes.
KNOWN_PARTS = (Operator, SingleDisperser, Stack, Dispersion, Blur, nn.ModuleList)


def can_replay(method: Method, device: torch.device) -> bool:
    """Whether this is a GPU, and each component's own class says that it is `replayable`."""
    components = [type(module) for module in method.modules() if isinstance(module, Traits)]
    return device.type == "cuda" and all(vars(component).get("replayable") for component in components)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Tensor


class Replay:
    """Runs work on inputs of a new kind as it is, and records it when that kind comes again.

    Work that waits for the device cannot be recorded, and always runs as it is.

    Args:
        most: how many recordings to make. They share their working memory.
    """

    def __init__(self, device: torch.device, most: int) -> None:
        self.stream, self.pool, self.most = torch.cuda.Stream(device), torch.cuda.graph_pool_handle(), most
        self.recordable: set[Hashable] = set()
        self.recordings: dict[Hashable, _Recording] = {}

    def __call__(self, work: Callable[..., Tensor], settings: Hashable, *inputs: Input) -> Tensor:
        """`work(*inputs)`, which may depend on nothing else but `settings` and tensors that stay in place.

        The result lasts until the next call.
        """
        if any(type(part) not in KNOWN_PARTS or part._parameters for part in _parts(inputs)):
            return work(*inputs)
        tensors, key = _tensors(inputs), (settings, _kind(inputs))
        with self._own_stream():
            if key in self.recordable and len(self.recordings) < self.most:
                self._record(work, key, _copies(inputs))
            if key not in self.recordings:
                with _noting_waits() as waits:
                    result = work(
                        *_copies(inputs)
                    )  # As a recording would see them, so nothing compiles anew.
                if not waits:
                    self.recordable.add(key)
                return result
            graph, places, result = self.recordings[key]
            for place, tensor in zip(places, tensors, strict=True):
                place.copy_(tensor)
            graph.replay()
            return result

    def _record(self, work: Callable[..., Tensor], key: Hashable, inputs: Sequence[Input]) -> None:
        self.recordable.remove(key)
        graph = torch.cuda.CUDAGraph()
        try:  # `torch.cuda.graph` would wait for the device and empty its cache each time.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                result = work(*inputs)
            finally:
                graph.capture_end()
        except RuntimeError as error:
            logger.warning(
                "No more CUDA graphs are recorded, since one failed: %.300s", error.__context__ or error
            )
            self.most = 0
        else:
            self.recordings[key] = _Recording(graph, _tensors(inputs), result)

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        callers = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(callers)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            callers.wait_stream(self.stream)


def _parts(inputs: Sequence[Input]) -> list[nn.Module]:
    return [part for each in inputs if isinstance(each, Operator) for part in each.modules()]


def _tensors(inputs: Sequence[Input]) -> list[Tensor]:
    buffers = [tensor for each in inputs if isinstance(each, Operator) for tensor in each.buffers()]
    return [each for each in inputs if isinstance(each, Tensor)] + buffers


def _kind(inputs: Sequence[Input]) -> Hashable:
    """All of the inputs but the values of their tensors."""
    parts = [
        (type(part), *((name, value) for name, value in vars(part).items() if not name.startswith("_")))
        for part in _parts(inputs)
    ]
    names = [name for each in inputs if isinstance(each, Operator) for name, _ in each.named_buffers()]
    return repr((parts, names)), *((tensor.shape, tensor.dtype) for tensor in _tensors(inputs))


def _copies(inputs: Sequence[Input]) -> Sequence[Input]:
    fresh: dict[int, Any] = {id(t): t.clone(memory_format=torch.contiguous_format) for t in _tensors(inputs)}
    return copy.deepcopy(inputs, fresh)


@contextmanager
def _noting_waits() -> Iterator[list[warnings.WarningMessage]]:
    """Gives a list, which after the block holds the calls that waited for the device."""
    waits: list[warnings.WarningMessage] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        caught.clear()  # torch warns that the mode is a prototype.
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    for warning in caught:
        if "synchronizing CUDA operation" in str(warning.message):
            waits.append(warning)
        else:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
