"""Weights files: safetensors, with the spec and a card in the header."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pydantic_core
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.files.toml import validate
from cassikit.methods.card import Card
from cassikit.methods.method import Method
from cassikit.methods.spec import Spec


class Header(BaseModel):
    version: Literal[1] = 1
    spec: Spec
    card: Card = {}


def save_weights(method: Method, path: str | os.PathLike[str], dtype: torch.dtype = torch.float32) -> None:
    """Write a method's weights, with its spec and card.

    Args:
        method: what `build`, `load` or `train` gave.
        path: the `.safetensors` file.
        dtype: the type to store. `torch.float16` halves the file.
    """
    tensors = {
        name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype).contiguous().clone()
        for name, tensor in method.network.state_dict().items()
    }
    header = Header(spec=method.spec, card=method.card).model_dump_json(exclude_none=True)
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"cassikit": header}))


def read_header(path: Path) -> Header:
    try:
        with safetensors.safe_open(path, "pt") as file:
            data = pydantic_core.from_json((file.metadata() or {})["cassikit"])
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise CassiError(
            f"{path} is not a cassikit weights file, or is damaged. Convert another project's checkpoint "
            "with: cassikit weights import CHECKPOINT --method NAME --out FILE"
        ) from error
    return validate(Header, data, str(path))


def load_weights(method: Method, path: Path) -> None:
    """Put a weights file's tensors and card into a method."""
    content = path.read_bytes()
    load_tensors(method, safetensors.torch.load(content), str(path))
    method.card = read_header(path).card
    method.weights_sha256 = hashlib.sha256(content).hexdigest()


def load_tensors(method: Method, tensors: Mapping[str, Tensor], source: str) -> None:
    """Load tensors into the method's network, or refuse them, naming those that differ."""
    ours = method.network.state_dict()
    problems = [f"{name} is missing" for name in ours if name not in tensors]
    for name, tensor in tensors.items():
        if name not in ours:
            problems.append(f"{name} is not expected")
        elif tensor.shape != ours[name].shape:
            problems.append(f"{name} is {tuple(tensor.shape)}, not {tuple(ours[name].shape)}")
        elif not tensor.isfinite().all():
            problems.append(f"{name} holds NaN or infinite values")
    if problems:
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise CassiError(
            f"{source} does not fit {method.name}: {'; '.join(problems[:5])}{more}. "
            "Check the method, the stage count and any --set."
        )
    method.network.load_state_dict(tensors)
