"""One ONNX file with the whole model, checked against torch before it is written."""

import json
import logging
import math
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
from unet.imaging.canvas import padding_value
from unet.inference.onnx_check import check_graph, probe
from unet.inference.onnx_graph import OnnxGraph, Shapes
from unet.model.checkpoints import Trained
from unet.model.task import Axes
from unet.process import without_telemetry
from unet.structures.boxes import MAX_BOXES_PER_IMAGE
from unet.structures.preprocessing import CANVAS_MULTIPLE
from unet.structures.text_rows import TEXT_BYTES

logger = logging.getLogger(__name__)

# The check runs the graph once at its full size, and attention grows with the square of an image's boxes.
_MOST_PIXELS, _MOST_PAIRS = 2**25, MAX_BOXES_PER_IMAGE**2
_NEEDED_OUTSIDE = ("canvas", "fit", "tile_scale", "channels", "bits")  # the graph does the rest of the preprocessing


@without_telemetry()
def export_onnx(trained: Trained, path: Path, shapes: Shapes) -> float:
    """Returns the largest difference in probability between ONNX Runtime and torch."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InputError(f"Export needs {', '.join(missing)}. Install the extra: pip install 'joint-unet[onnx]'")
    graph = OnnxGraph(trained.model, shapes).eval()
    _check_shapes(graph)
    logger.info("Tracing the model and checking the result. This takes about a minute.")
    exported = _trace_graph(graph)
    _describe(exported, graph, trained)
    serialised = exported.SerializeToString()
    difference = check_graph(serialised, graph)
    with atomic_file(path) as file:
        file.write(serialised)
    return difference


def trace(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], **options: Any) -> Any:
    """`module` as an ONNX ModelProto. The options are those of `torch.onnx.export`."""
    from unet.inference.onnx_translations import OPSET, TRANSLATIONS

    with _quiet(), _constant_same_padding():
        program = torch.onnx.export(
            module,
            inputs,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
            **options,
        )
        assert program is not None
        _simplify(program.model)
    return program.model_proto


def _check_shapes(graph: OnnxGraph) -> None:
    if not graph.output_axes:
        raise InputError("This model only answers about the boxes that you give it, so --boxes must be 1 or more.")
    shapes, canvas = graph.shapes, graph.model.spec.preprocessing.canvas
    images, (height, width) = shapes.fixed.get("batch", 1), map(max, shapes.size or canvas, canvas)
    if images * height * width > _MOST_PIXELS:
        raise InputError(
            f"A batch of {images} x {height} x {width} is over {_MOST_PIXELS:,} pixels. Lower --batch or --size."
        )
    if images * (shapes.boxes or 0) ** 2 > _MOST_PAIRS:
        raise InputError(f"--boxes can be at most {math.isqrt(_MOST_PAIRS // images):,} in a batch of {images}.")


def _trace_graph(graph: OnnxGraph) -> Any:
    height, width = graph.model.spec.preprocessing.canvas
    return trace(
        graph,
        tuple(probe(graph, 2, (height + 37, width + 70), boxes=5).values()),
        input_names=list(graph.input_axes),
        output_names=list(graph.output_axes),
        dynamic_shapes=tuple(_free(axes, graph.shapes) for axes in graph.input_axes.values()),
    )


def _simplify(model: Any) -> None:
    """The useful part of the exporter's own optimiser, one of whose rules would double the time of an export."""
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer, rewriter
    from onnxscript.rewriter.rules import common as rules

    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    rewriter.rewrite(
        model,
        [
            rules.fuse_batchnorm_into_conv_rule,
            rules.materialize_reshape_shape_rule,
            rules.no_op_cast_rule,
            rules.no_op_expand_rule,
            rules.collapse_slice_rule,
            rules.collapse_slice2_rule,
            rules.transpose_transpose_rule,
        ],
    )
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)  # given and found boxes then share the table for pooling
    passes.OutputFixPass()(model)
    passes.NameFixPass()(model)


def _free(axes: Axes, shapes: Shapes) -> dict[int, str]:
    return {index: axis for index, axis in enumerate(axes) if axis and axis not in shapes.fixed}


def _describe(exported: Any, graph: OnnxGraph, trained: Trained) -> None:
    spec = trained.model.spec
    metadata = {
        "mask_classes": spec.mask_classes,
        "box_classes": spec.box_classes,
        "category_ids": spec.category_ids,
        "meaning_width": graph.row_bytes - TEXT_BYTES,
        "padding": padding_value(spec.preprocessing),
        "score_threshold": trained.score_threshold,
        **{key: value for key, value in asdict(spec.preprocessing).items() if key in _NEEDED_OUTSIDE},
    }
    for key, value in metadata.items():
        exported.metadata_props.add(key=key, value=json.dumps(value))
    for node in exported.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    for output in exported.graph.output:
        for index, axis in _free(graph.output_axes[output.name], graph.shapes).items():
            if not (side := output.type.tensor_type.shape.dim[index]).HasField("dim_value"):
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
