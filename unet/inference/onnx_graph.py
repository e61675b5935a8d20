"""The whole model as one function of plain tensors, for export: padding, the heads and decoding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.imaging.canvas import padding_value
from unet.inference.engine import unpadded
from unet.model.network import JointUNet
from unet.structures.batch import PADDING, Batch
from unet.structures.preprocessing import CANVAS_MULTIPLE


def input_axes(model: JointUNet) -> dict[str, dict[int, str]]:
    """The graph's inputs, with their axes of no fixed length."""
    axes = {"image": {0: "height", 1: "width"}}
    if any(task.reads_boxes for task in model.tasks):
        axes["boxes"] = {0: "given"}
    if model.spec.reads_text:
        axes["text"] = {0: "given"}
    return axes


class OnnxGraph(nn.Module):
    """One image at the model's scale, of any size. No step may branch on a size or a count."""

    def __init__(self, model: JointUNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, boxes: Tensor | None = None, text: Tensor | None = None) -> tuple[Tensor, ...]:
        """The outputs of `model.output_axes`, in that order."""
        height, width = image.shape[:2]
        limits = torch.stack([torch.full((1,), side, dtype=torch.float32) for side in (width, height) * 2], 1)
        boxes = torch.zeros(0, 4) if boxes is None else torch.minimum(boxes.clamp(min=0), limits)
        decoded = self.model.decode(self.model(self._batch(image, boxes, text)), limits)
        sizes, axes = {"height": height, "width": width, "given": boxes.shape[0]}, self.model.output_axes
        outputs = {name: unpadded(decoded[name][0], axes[name], sizes) for name in axes}
        if found := [name for name in axes if "found" in axes[name]]:
            scores, order = outputs["found_scores"].topk(len(outputs["found_scores"]))
            order = order[scores > 0]
            outputs |= {name: outputs[name].index_select(0, order) for name in found}
        return tuple(outputs.values())

    def _batch(self, image: Tensor, boxes: Tensor, text: Tensor | None) -> Batch:
        preprocessing, count = self.model.spec.preprocessing, boxes.shape[0]
        below, right = map(_padding, image.shape[:2], preprocessing.canvas)
        # One row of padding, because runtimes stumble over empty tensors.
        return Batch(
            images=F.pad(image.float(), (0, 0, 0, right, 0, below), value=padding_value(preprocessing))[None],
            boxes=F.pad(boxes, (0, 0, 0, 1))[None],
            labels=torch.where(torch.arange(count + 1) < count, 0, PADDING)[None],
            text=torch.zeros(1, 1, 0) if text is None else F.pad(text.long(), (0, 0, 0, 1))[None],
        )


def _padding(side: Any, canvas: int) -> Any:
    """Up to the canvas or the next multiple, in a form whose divisibility the exporter can prove."""
    return CANVAS_MULTIPLE * torch.sym_max(canvas // CANVAS_MULTIPLE, (side - 1) // CANVAS_MULTIPLE + 1) - side
