"""The whole model as one function of plain tensors, for export: padding, the heads and decoding."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.imaging.canvas import padding_value
from unet.inference.joining import unpadded
from unet.model.network import JointUNet
from unet.model.task import Axes
from unet.structures.batch import PADDING, Batch, Tensors
from unet.structures.preprocessing import CANVAS_MULTIPLE, Size


@dataclass(frozen=True)
class Shapes:
    """What a graph takes. The default is one image of any size, with any number of boxes."""

    batch: int | Literal["any"] | None = None  # None: there is no such axis
    size: Size | None = None
    boxes: int | None = None  # 0: there is no such input

    @property
    def fixed(self) -> dict[str, int]:
        """The lengths of the axes that are not free."""
        height, width = self.size or (None, None)
        lengths = {"batch": self.batch, "height": height, "width": width, "given": self.boxes}
        return {axis: length for axis, length in lengths.items() if isinstance(length, int)}


class OnnxGraph(nn.Module):
    """Images at the model's scale. No step may branch on a size or a count."""

    def __init__(self, model: JointUNet, shapes: Shapes = Shapes()) -> None:
        super().__init__()
        self.model, self.shapes, self.row_bytes = model, shapes, model.encode_texts([]).shape[1]
        inputs: dict[str, Axes] = {"image": ("height", "width", None)}
        if any(task.reads_boxes for task in model.tasks):
            inputs["boxes"] = ("given", None)
        if model.spec.reads_text:
            inputs["text"] = ("given", None)
        self.input_axes, self.output_axes = self._as_exported(inputs), self._as_exported(model.output_axes)

    def forward(self, image: Tensor, boxes: Tensor | None = None, text: Tensor | None = None) -> tuple[Tensor, ...]:
        """The outputs of `output_axes`, in that order."""
        # Cast first: TensorRT can do nothing else with bytes.
        images, text = image.float(), None if text is None else text.long()
        if not self.shapes.batch:
            images = images[None]
            boxes, text = (None if each is None else each[None] for each in (boxes, text))
        count, height, width = images.shape[:3]
        limits = torch.stack([torch.full((count,), side, dtype=torch.float32) for side in (width, height) * 2], 1)
        decoded = self.model.decode(self.model(self._batch(images, boxes, text, limits)), limits)
        sizes = {"height": height, "width": width, "given": None if boxes is None else boxes.shape[1]}
        axes = self.model.output_axes
        outputs = {name: unpadded(decoded[name], axes[name], sizes, slice(None)) for name in self.output_axes}
        if found := {name: outputs[name] for name in outputs if "found" in axes[name]}:
            outputs |= self._best_first(found)
        return tuple(each if self.shapes.batch else each[0] for each in outputs.values())

    def _as_exported(self, tensors: dict[str, Axes]) -> dict[str, Axes]:
        batch = ("batch",) if self.shapes.batch else ()
        return {name: batch + axes for name, axes in tensors.items() if self.shapes.boxes != 0 or "given" not in axes}

    def _batch(self, images: Tensor, boxes: Tensor | None, text: Tensor | None, limits: Tensor) -> Batch:
        preprocessing = self.model.spec.preprocessing
        below, right = map(_padding, images.shape[1:3], preprocessing.canvas)
        # One row of padding, because runtimes stumble over empty tensors.
        boxes = torch.zeros_like(limits[:, None]) if boxes is None else F.pad(boxes, (0, 0, 0, 1))
        return Batch(
            images=F.pad(images, (0, 0, 0, right, 0, below), value=padding_value(preprocessing)),
            boxes=torch.minimum(boxes.clamp(min=0), limits[:, None]),
            labels=torch.where(boxes.abs().amax(-1) > 0, 0, PADDING),
            text=boxes.new_zeros(*boxes.shape[:2], self.row_bytes) if text is None else F.pad(text, (0, 0, 0, 1)),
        )

    def _best_first(self, found: Tensors) -> Tensors:
        """Only the default graph drops the padding, which makes its shapes depend on the pixels."""
        count, rows = found["found_scores"].shape
        scores, order = found["found_scores"].topk(rows)
        if self.shapes == Shapes():
            order = order[0][scores[0] > 0]
            return {name: each.index_select(1, order) for name, each in found.items()}
        order = (order + torch.arange(count)[:, None] * rows).flatten()
        return {name: each.flatten(0, 1).index_select(0, order).view_as(each) for name, each in found.items()}


def _padding(side: Any, canvas: int) -> Any:
    """Up to the canvas or the next multiple, in a form whose divisibility the exporter can prove."""
    return CANVAS_MULTIPLE * torch.sym_max(canvas // CANVAS_MULTIPLE, (side - 1) // CANVAS_MULTIPLE + 1) - side
