"""Compares an exported graph in ONNX Runtime with the same function in torch."""

import numpy as np
import torch
from torch import Tensor

from unet.errors import RunError, some
from unet.imaging.canvas import pixel_type
from unet.inference.onnx_graph import OnnxGraph, input_axes
from unet.model.network import JointUNet
from unet.structures.batch import Tensors
from unet.structures.preprocessing import Size

_TOLERANCE = 0.005  # in probability
_CORNER_TOLERANCE = 0.25
_AGREEING_SHARE = 0.9  # rounding can tip a near tie in suppression, or move a corner into the next cell


@torch.no_grad()
def check_graph(serialised: bytes, model: JointUNet) -> float:
    """The largest difference over two sizes, with and without given boxes. Raises if it is too large."""
    import onnxruntime

    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    axes, differences = model.output_axes, {}
    height, width = model.spec.preprocessing.canvas
    for size, boxes in ((height, width), 12), ((height // 2 + 3, width + 45), 0):
        inputs = probe(model, size, boxes)
        arrays = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        exported = dict(zip(axes, map(torch.from_numpy, arrays), strict=True))
        expected = dict(zip(axes, OnnxGraph(model)(**inputs), strict=True))
        for name in axes:
            gap = _found_gap(exported, expected, name) if "found" in axes[name] else _gap(exported, expected, name)
            differences[f"{name} on {size[1]} x {size[0]} pixels with {boxes} boxes"] = gap
    if places := [place for place, difference in differences.items() if not difference <= _TOLERANCE]:
        raise RunError(
            f"ONNX Runtime differs from torch by {max(differences.values()):.3g} in {some(places)}, so nothing was "
            "written. Upgrade onnx, onnxscript and onnxruntime, or train with another UNet.encoder."
        )
    return max(differences.values())


def probe(model: JointUNet, size: Size, boxes: int) -> Tensors:
    """The graph's inputs: patches to respond to, under noise that keeps any two cells from tying."""
    spec = model.spec
    rng, channels = np.random.default_rng(0), spec.preprocessing.channels
    corners = np.sort(rng.random((12, 2, 2)) * size[::-1], 1).reshape(-1, 4)
    shades = np.full((*size, channels), 0.9)
    for left, top, right, bottom in corners.astype(int):
        shades[top:bottom, left:right] = rng.random(channels) * 0.9
    low, high = spec.preprocessing.intensity_range
    image = (low + (high - low) * (shades + rng.random(shades.shape) * 0.1)).astype(pixel_type(spec.preprocessing))
    texts = [f"Total € {index * 7.5}" * (index % 3) for index in range(boxes)]
    arrays = {"image": image, "boxes": corners[:boxes].astype(np.float32), "text": model.encode_texts(texts)}
    return {name: torch.from_numpy(arrays[name].copy()) for name in input_axes(model)}


def _gap(exported: Tensors, expected: Tensors, name: str) -> float:
    first, second = (each[name].softmax(0) if name.endswith("_logits") else each[name] for each in (exported, expected))
    return float(np.abs((first - second).numpy()).max(initial=0)) if first.shape == second.shape else np.inf


def _found_gap(exported: Tensors, expected: Tensors, name: str) -> float:
    """The gap that most boxes keep within. A box that only one side has is off by its whole score."""

    def gaps(output: str) -> np.ndarray:
        first, second = (_rows(each[output]) for each in (exported, expected))
        return torch.cdist(first, second, torch.inf).numpy()

    paired = np.where(gaps("found_boxes") > _CORNER_TOLERANCE, np.inf, 0 if name == "found_boxes" else gaps(name))
    own = np.minimum(paired.min(1, initial=1), exported["found_scores"].numpy())
    other = np.minimum(paired.min(0, initial=1), expected["found_scores"].numpy())
    return float(np.quantile(np.concatenate([own, other, [0]]), _AGREEING_SHARE))


def _rows(tensor: Tensor) -> Tensor:
    return tensor[..., None].flatten(1).float()
