"""Compares an exported graph in ONNX Runtime with the same function in torch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unet.errors import RunError, some
from unet.imaging.canvas import pixel_type
from unet.inference.onnx_graph import OnnxGraph, Shapes
from unet.model.network import JointUNet
from unet.structures.batch import Tensors
from unet.structures.preprocessing import Size

TOLERANCE = 0.005  # in probability
_PATCHES = 12
_CORNER_TOLERANCE = 0.25
_AGREEING_SHARE = 0.9  # rounding can tip a near tie in suppression, or move a corner into the next cell


@torch.no_grad()
def check_graph(serialised: bytes, graph: OnnxGraph) -> float:
    """The largest difference in ONNX Runtime. Raises if it is too large."""
    import onnxruntime

    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    differences: dict[str, float] = {}
    for inputs in probes(graph):
        arrays = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        shapes = ", ".join(f"{name} of shape {tuple(tensor.shape)}" for name, tensor in inputs.items())
        differences |= {f"{name} for {shapes}": gap for name, gap in compare(graph, inputs, arrays).items()}
    if places := [place for place, difference in differences.items() if not difference <= TOLERANCE]:
        raise RunError(
            f"ONNX Runtime differs from torch by {max(differences.values()):.3g} in {some(places)}, so nothing was "
            "written. Upgrade onnx, onnxscript and onnxruntime, or train with another UNet.encoder."
        )
    return max(differences.values())


def probes(graph: OnnxGraph) -> list[Tensors]:
    """Inputs with two lengths of each free axis."""
    height, width = graph.model.spec.preprocessing.canvas
    both = probe(graph, 2, (height, width), 12), probe(graph, 1, (height // 2 + 3, width + 45), 0)
    return list({tuple(each.shape for each in inputs.values()): inputs for inputs in both}.values())


def probe(graph: OnnxGraph, batch: int, size: Size, boxes: int) -> Tensors:
    """Inputs with these lengths along the graph's free axes. Later images have fewer boxes, and rows of padding."""
    shapes = graph.shapes
    count, boxes = shapes.fixed.get("batch", batch if shapes.batch else 1), shapes.fixed.get("given", boxes)
    images = [_probe_image(graph.model, shapes.size or size, boxes, index) for index in range(count)]
    inputs = {name: torch.from_numpy(np.stack([each[name] for each in images])) for name in graph.input_axes}
    return inputs if shapes.batch else {name: tensor[0] for name, tensor in inputs.items()}


def _probe_image(model: JointUNet, size: Size, boxes: int, index: int) -> dict[str, np.ndarray]:
    """Patches to respond to, under noise that keeps any two cells from tying."""
    preprocessing, rng = model.spec.preprocessing, np.random.default_rng(index)
    corners = np.sort(rng.random((max(boxes, _PATCHES), 2, 2)) * size[::-1], 1).reshape(-1, 4).astype(np.float32)
    shades = np.full((*size, preprocessing.channels), 0.9)
    for left, top, right, bottom in corners[:_PATCHES].astype(int):
        shades[top:bottom, left:right] = rng.random(preprocessing.channels) * 0.9
    low, high = preprocessing.intensity_range
    image = (low + (high - low) * (shades + rng.random(shades.shape) * 0.1)).astype(pixel_type(preprocessing))
    corners[boxes // (index + 1) :] = 0
    texts = [f"Total € {row * 7.5}" * (row % 3) for row in range(boxes)]
    return {"image": image, "boxes": corners[:boxes], "text": model.encode_texts(texts)}


@torch.no_grad()
def compare(graph: OnnxGraph, inputs: Tensors, arrays: Sequence[np.ndarray]) -> dict[str, float]:
    """How far each of a runtime's outputs is from what torch makes of each image alone."""
    axes = graph.output_axes
    outputs = dict(zip(axes, map(torch.from_numpy, arrays), strict=True))
    alone, differences = OnnxGraph(graph.model, Shapes(boxes=graph.shapes.boxes)), dict.fromkeys(axes, 0.0)
    for row in range(len(inputs["image"])) if graph.shapes.batch else [...]:
        exported = {name: tensor[row] for name, tensor in outputs.items()}
        expected = dict(zip(axes, alone(**{name: tensor[row] for name, tensor in inputs.items()}), strict=True))
        for name in axes:
            gap = _found_gap(exported, expected, name) if "found" in axes[name] else _gap(exported, expected, name)
            differences[name] = max(differences[name], np.inf if np.isnan(gap) else gap)
    return differences


def _gap(exported: Tensors, expected: Tensors, name: str) -> float:
    first, second = (each[name].softmax(0) if name.endswith("_logits") else each[name] for each in (exported, expected))
    return float(np.abs((first - second).numpy()).max(initial=0)) if first.shape == second.shape else np.inf


def _found_gap(exported: Tensors, expected: Tensors, name: str) -> float:
    """The gap that most boxes keep within. A box that only one side has is off by its whole score."""

    def found(outputs: Tensors, output: str) -> Tensor:
        return outputs[output][outputs["found_scores"] != 0]

    def gaps(output: str) -> np.ndarray:
        first, second = (_rows(found(each, output)) for each in (exported, expected))
        return torch.cdist(first, second, torch.inf).numpy()

    paired = np.where(gaps("found_boxes") > _CORNER_TOLERANCE, np.inf, 0 if name == "found_boxes" else gaps(name))
    own = np.minimum(paired.min(1, initial=1), found(exported, "found_scores").numpy())
    other = np.minimum(paired.min(0, initial=1), found(expected, "found_scores").numpy())
    return float(np.quantile(np.concatenate([own, other, [0]]), _AGREEING_SHARE))


def _rows(tensor: Tensor) -> Tensor:
    return tensor[..., None].flatten(1).float()
