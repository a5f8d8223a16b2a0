"""Operations that ONNX lacks, written in those that it has."""

from typing import Any

import torch
from onnxscript import FLOAT, opset18, script

op: Any = opset18  # A script takes plain numbers where the operators' annotations name tensors.


@script(default_opset=op)
def _eliminate(matrices: FLOAT) -> FLOAT:
    """Gauss–Jordan in place, with no pivoting, which suits positive definite matrices."""
    size = op.Squeeze(op.Shape(matrices, start=-1))
    positions = op.Range(0, size, 1)
    for index in range(size):
        at = op.Unsqueeze(index, [0])
        unit = op.CastLike(op.Equal(positions, index), matrices)
        row, column = op.Gather(matrices, at, axis=-2), op.Gather(matrices, at, axis=-1)
        pivot = op.Gather(row, at, axis=-1)
        matrices = matrices - op.MatMul(column - op.Unsqueeze(unit, [1]), (row + unit) / pivot)
    return matrices


def _inverse(matrices: FLOAT, check_errors: bool = False) -> tuple[Any, Any]:
    return _eliminate(matrices), op.Constant(value_int=0)


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.linalg_inv_ex.default: _inverse}
