"""Our own ONNX for some of torch's operators, where the usual one is missing or does not run everywhere.

Importing this needs the `onnx` extra. The exporter reads the annotations: numbers are constants, and the rest tensors.
"""
# onnxscript takes numbers for tensors, which its annotations do not say.
# mypy: allow-untyped-defs, disable-error-code="type-var, arg-type"

from typing import Any

import torch
from onnxscript import FLOAT, INT64
from onnxscript import opset20 as op

from unet.inference import onnx_operators  # noqa: F401 (it defines torch.ops.unet.survivors)

OPSET = op.version  # the last that TensorRT 10.0 reads


def _survivors(corners, scores, iou: float, most: int):
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[iou])
    selected = op.NonMaxSuppression(corners, op.Unsqueeze(scores, [1]), *limits)  # image, class, row
    places = op.Gather(selected, [0, 2], axis=1)
    ones = op.Expand(op.Constant(value_float=1.0), op.Shape(places, end=1))
    return op.ScatterND(op.Expand(op.Constant(value_float=0.0), op.Shape(scores)), places, ones)


def _nan_to_num(values):
    """With fixed sizes, OpenVINO 2026.5 takes every value for NaN where IsNaN feeds Where."""
    largest = torch.finfo(torch.float32).max
    return op.Where(op.Equal(values, values), op.Clip(values, -largest, largest), 0.0)


def _clamp(values, min=None, max=None):
    """TensorRT lists Clip for floats only."""
    values = values if min is None else op.Max(values, op.CastLike(min, values))
    return values if max is None else op.Min(values, op.CastLike(max, values))


def _cumsum(values, dim: INT64):
    """TensorRT lists CumSum for floats only. Our counts are far below 2²⁴, so they stay exact."""
    sums = op.CumSum(op.Cast(values, to=FLOAT.dtype), dim)
    return sums if values.dtype.is_floating_point() else op.Cast(sums, to=INT64.dtype)


def _antialiased_bicubic(images, output_size: INT64, align_corners: bool):
    """Resizes a ViT's position embedding, by two products of matrices. Resize's filter differs between runtimes."""
    assert not align_corners
    down, across = (_bicubic_weights(images.shape[2 + axis], op.Gather(output_size, axis)) for axis in range(2))
    return op.MatMul(down, op.MatMul(images, op.Transpose(across, perm=[1, 0])))


def _bicubic_weights(old: int, new):
    """New x old, from Keys' kernel with a = -0.5, which is widened when shrinking."""
    new = op.Cast(new, to=FLOAT.dtype)
    scale = op.Div(float(old), new)
    centres = op.Unsqueeze(op.Mul(op.Range(0.5, new, 1.0), scale), [1])
    x = op.Div(op.Abs(op.Sub(centres, [cell + 0.5 for cell in range(old)])), op.Max(scale, 1.0))
    near, far = _polynomial(x, 1.5, -2.5, 0.0, 1.0), _polynomial(op.Min(x, 2.0), -0.5, 2.5, -4.0, 2.0)
    weights = op.Where(op.Less(x, 1.0), near, far)
    return op.Div(weights, op.ReduceSum(weights, [1]))


def _polynomial(x, total, *coefficients: float):
    for coefficient in coefficients:
        total = op.Add(op.Mul(x, total), coefficient)
    return total


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.unet.survivors.default: _survivors,
    torch.ops.aten.nan_to_num.default: _nan_to_num,
    torch.ops.aten.clamp.default: _clamp,
    torch.ops.aten.cumsum.default: _cumsum,
    torch.ops.aten._upsample_bicubic2d_aa.default: _antialiased_bicubic,
}
