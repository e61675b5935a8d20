"""One ONNX file with the whole model, checked against torch before it is written."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from unet.errors import InputError
from unet.files import atomic_file
from unet.inference.onnx_check import check_graph, probe
from unet.inference.onnx_graph import OnnxGraph, input_axes
from unet.model.checkpoints import Trained
from unet.process import without_telemetry
from unet.structures.preprocessing import CANVAS_MULTIPLE
from unet.structures.text_rows import TEXT_BYTES

OPSET = 20  # ONNX Runtime has no MaxRoiPool for opset 22
_NEEDED_OUTSIDE = ("canvas", "fit", "tile_scale", "channels", "bits")  # the graph does the rest of the preprocessing


@without_telemetry()
def export_onnx(trained: Trained, path: Path) -> float:
    """Returns the largest difference in probability between ONNX Runtime and torch."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InputError(f"Export needs {', '.join(missing)}. Install the extra: pip install 'joint-unet[onnx]'")
    exported = _trace(trained)
    _describe(exported, trained)
    serialised = exported.SerializeToString()
    difference = check_graph(serialised, trained.model)
    with atomic_file(path) as file:
        file.write(serialised)
    return difference


def _trace(trained: Trained) -> Any:
    spec = trained.model.spec
    height, width = spec.preprocessing.canvas
    inputs, axes = probe(trained.model, (height + 37, width + 70), boxes=5), input_axes(trained.model)
    with _quiet(), _constant_same_padding():
        program = torch.onnx.export(
            OnnxGraph(trained.model).eval(),
            tuple(inputs.values()),
            input_names=list(axes),
            output_names=list(trained.model.output_axes),
            dynamic_shapes=tuple(axes.values()),
            opset_version=OPSET,
            custom_translation_table={torch.ops.torchvision.roi_pool.default: _roi_pool},
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _roi_pool(input, rois, spatial_scale: float, pooled_height: int, pooled_width: int):  # type: ignore[no-untyped-def]
    """The translation that comes with onnxscript has the wrong signature. The exporter reads these annotations."""
    from onnxscript import opset20

    pooled = opset20.MaxRoiPool(input, rois, pooled_shape=(pooled_height, pooled_width), spatial_scale=spatial_scale)
    return pooled, pooled  # the second stands for indices that only training uses


def _describe(exported: Any, trained: Trained) -> None:
    spec = trained.model.spec
    metadata = {
        "mask_classes": spec.mask_classes,
        "box_classes": spec.box_classes,
        "category_ids": spec.category_ids,
        "meaning_width": trained.model.encode_texts([]).shape[1] - TEXT_BYTES,
        "score_threshold": trained.score_threshold,
        **{key: value for key, value in asdict(spec.preprocessing).items() if key in _NEEDED_OUTSIDE},
    }
    for key, value in metadata.items():
        exported.metadata_props.add(key=key, value=json.dumps(value))
    for node in exported.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    for output in exported.graph.output:
        for side, axis in zip(output.type.tensor_type.shape.dim, trained.model.output_axes[output.name], strict=True):
            if axis:
                side.dim_param = axis


@contextmanager
def _constant_same_padding() -> Iterator[None]:
    """timm's tf_ encoders work out their padding from the size, which keeps the exporter busy without end.

    Our sizes are multiples of every stride, so the padding is the same for all of them.
    """
    from timm.layers import padding

    by_size = padding.get_same_padding
    padding.get_same_padding = lambda x, kernel_size, stride, dilation: by_size(
        CANVAS_MULTIPLE, kernel_size, stride, dilation
    )
    try:
        yield
    finally:
        padding.get_same_padding = by_size


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own internals. The check afterwards is what counts."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
