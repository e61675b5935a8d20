"""Compares an exported graph in ONNX Runtime with what `predict` computes in torch."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unet.errors import RunError
from unet.imaging.canvas import pixel_type
from unet.inference.onnx_graph import input_names, output_names
from unet.inference.predictor import Options, Predictor
from unet.inference.tiling import PreparedImage
from unet.model.network import JointUNet
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Size
from unet.structures.records import Sample
from unet.structures.spec import ModelSpec

_TOLERANCE = 0.005  # in probability
_CORNER_TOLERANCE = 0.25
_AGREEING_SHARE = 0.9  # rounding can tip a near tie in suppression, or move a corner into the next cell

Arrays = dict[str, NDArray[Any]]


def check_graph(serialised: bytes, model: JointUNet) -> float:
    """The largest difference over two sizes, with and without given boxes. Raises if it is too large."""
    import onnxruntime

    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    spec, differences = model.spec, {}
    height, width = spec.preprocessing.canvas
    for size, boxes in ((height, width), 12), ((height // 2 + 3, width + 45), 0):
        sample = probe(spec, size, boxes)
        exported = dict(zip(output_names(spec), session.run(None, feed(sample, model)), strict=True))
        for name, difference in _differences(exported, _in_torch(model, sample)).items():
            differences[f"{name} on {size[1]} x {size[0]} pixels with {boxes} boxes"] = difference
    for place, difference in differences.items():
        if not difference <= _TOLERANCE:
            raise RunError(
                f"ONNX Runtime differs from torch by {difference:.3g} in {place}, so nothing was written. "
                "Upgrade onnx, onnxscript and onnxruntime, or train with another UNet.encoder."
            )
    return max(differences.values())


def probe(spec: ModelSpec, size: Size, boxes: int) -> Sample:
    """Patches for the finder to respond to, under noise that keeps any two cells from tying."""
    rng, channels = np.random.default_rng(0), spec.preprocessing.channels
    corners = np.sort(rng.random((12, 2, 2)) * size[::-1], 1).reshape(-1, 4)
    shades = np.full((*size, channels), 0.9)
    for left, top, right, bottom in corners.astype(int):
        shades[top:bottom, left:right] = rng.random(channels) * 0.9
    low, high = spec.preprocessing.intensity_range
    image = (low + (high - low) * (shades + rng.random(shades.shape) * 0.1)).astype(pixel_type(spec.preprocessing))
    texts = [f"Total € {index * 7.5}" * (index % 3) for index in range(boxes)]
    return Sample("a test image", image, boxes=Boxes.of(corners[:boxes], texts=texts))


def feed(sample: Sample, model: JointUNet) -> Arrays:
    boxes = sample.boxes or NO_BOXES
    arrays = sample.image, boxes.corners, model.encode_texts(boxes.texts)
    return dict(zip(input_names(model.spec), arrays, strict=False))


def _in_torch(model: JointUNet, sample: Sample) -> Prediction:
    size = sample.image.shape[0], sample.image.shape[1]
    untiled = replace(model.spec.preprocessing, fit=size)
    predictor = Predictor(model, 0.0, torch.device("cpu"))
    batches = predictor.batches([PreparedImage.of(sample, size, sample.boxes, untiled)])
    [(_, prediction)] = predictor.run(batches, Options(probabilities=True))
    return prediction.confident(0)


def _differences(exported: Arrays, expected: Prediction) -> dict[str, float]:
    differences = {}
    if expected.mask_probabilities is not None:
        probabilities = torch.from_numpy(exported["mask_logits"]).softmax(0).numpy()
        differences["the mask"] = _largest_gap(probabilities, expected.mask_probabilities)
    if expected.given is not None:
        differences["the given boxes"] = _largest_gap(exported["given_probabilities"], expected.given.probabilities)
    if expected.found is not None:
        differences["the found boxes"] = _found_gap(exported["found_boxes"], exported["found_scores"], expected.found)
    return differences


def _largest_gap(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.abs(first - second).max(initial=0)) if first.shape == second.shape else np.inf


def _found_gap(corners: NDArray[Any], scores: NDArray[Any], expected: ScoredBoxes) -> float:
    """The gap in score that most boxes keep within. A box that only one side has is off by its whole score."""
    gaps = np.abs(scores[:, None] - expected.scores)
    gaps[np.abs(corners[:, None] - expected.boxes.corners).max(-1) > _CORNER_TOLERANCE] = np.inf
    own, other = np.minimum(gaps.min(1, initial=1), scores), np.minimum(gaps.min(0, initial=1), expected.scores)
    return float(np.quantile(np.concatenate([own, other, [0]]), _AGREEING_SHARE))
