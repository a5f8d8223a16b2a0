"""Reading other projects' checkpoints, without running any of their code."""

import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cassikit.errors import CassiError

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """A checkpoint's tensors in stored order, with no `module.` prefix, and averaged if it has an `ema`."""
    content = _load(path)
    tensors = _named_tensors(content)
    if tensors is None:
        raise CassiError(f"{path} holds no named tensors. Give a checkpoint saved from model.state_dict().")
    average = content.get("ema")
    if isinstance(average, dict) and "shadow_params" in average:
        tensors |= _name_averages(average["shadow_params"], tensors, path)
    elif averaged := _named_tensors(average):
        tensors = averaged
    return {name.removeprefix("module."): tensor for name, tensor in tensors.items()}


def _load(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        return torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise CassiError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except pickle.UnpicklingError as error:
        raise CassiError(
            f"{path} is no checkpoint, or holds Python objects, which could run code and are never loaded. "
            "In the project that made it, save the tensors alone: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # A damaged pickle raises almost anything.
        raise CassiError(
            f"{path} is damaged, or is not a PyTorch or safetensors checkpoint. Download it again."
        ) from error


def _named_tensors(content: Any) -> dict[str, Tensor] | None:
    if not isinstance(content, dict) or not content:
        return None
    if all(isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items()):
        return dict(content)
    return _named_tensors(content.get("model")) or _named_tensors(content.get("state_dict"))


def _name_averages(averages: Any, tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """torch_ema keeps an unnamed list in parameter order, in which a shared parameter comes once."""
    parameters: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        if not name.endswith(_STATISTICS):
            parameters.setdefault(tensor.data_ptr(), []).append(name)
    shapes = [tensors[names[0]].shape for names in parameters.values()]
    if not isinstance(averages, list) or [getattr(average, "shape", None) for average in averages] != shapes:
        raise CassiError(
            f"{path}: its `ema` list does not match the {len(shapes)} parameters of its `model`. "
            "Save the weights that you want alone: torch.save(model.state_dict(), FILE)."
        )
    pairs = zip(parameters.values(), averages, strict=True)
    return {name: average for names, average in pairs for name in names}
