"""The whole model as one function of plain tensors, for export: padding, the heads and box decoding."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from unet.imaging.canvas import padding_value
from unet.model.network import JointUNet, Outputs
from unet.structures.preprocessing import CANVAS_MULTIPLE
from unet.structures.spec import ModelSpec
from unet.tasks.finder.decoding import MIN_SCORE, NMS_IOU, name_boxes, top_cells, vote


def input_names(spec: ModelSpec) -> list[str]:
    return ["image", "boxes", "text"][: 1 if not spec.box_classes else 3 if spec.reads_text else 2]


def output_names(spec: ModelSpec) -> list[str]:
    present = {
        "mask_logits": spec.mask_classes,
        "found_boxes": spec.finds_boxes,
        "found_scores": spec.finds_boxes,
        "found_probabilities": spec.finds_boxes and spec.box_classes,
        "given_probabilities": spec.box_classes,
    }
    return [name for name, is_present in present.items() if is_present]


class Graph(nn.Module):
    """One image at the model's scale, of any size. No step may branch on a size or a count."""

    def __init__(self, model: JointUNet) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, boxes: Tensor | None = None, text: Tensor | None = None) -> tuple[Tensor, ...]:
        height, width = image.shape[:2]
        outputs = self.model.dense(self._padded(image.float())[None])
        limits = torch.stack([torch.full((1,), side, dtype=torch.float32) for side in (width, height) * 2], 1)
        results = {}
        if outputs.mask_logits is not None:
            results["mask_logits"] = outputs.mask_logits[0, :, :height, :width]
        if outputs.finder is not None:
            results |= self._found(outputs, limits)
        if boxes is not None:
            results["given_probabilities"] = self._given(outputs, torch.minimum(boxes.clamp(min=0), limits), text)
        return tuple(results[name] for name in output_names(self.model.spec))

    def _padded(self, image: Tensor) -> Tensor:
        preprocessing = self.model.spec.preprocessing
        below, right = map(_padding, image.shape[:2], preprocessing.canvas)
        return F.pad(image, (0, 0, 0, right, 0, below), value=padding_value(preprocessing))

    def _found(self, outputs: Outputs, limits: Tensor) -> dict[str, Tensor]:
        assert outputs.finder is not None
        most = self.model.spec.max_detections
        (corners,), (scores,) = top_cells(outputs.finder, limits, most)
        rows = F.pad(nms(corners, scores, NMS_IOU), (0, most), value=-1).index_select(0, torch.arange(most))
        real = (rows >= 0) & (scores[rows] >= MIN_SCORE)
        voted = vote(corners[rows][None], corners[None], scores[None], most)
        found = name_boxes(self.model, outputs.features, voted, (scores[rows] * real)[None])
        scores, order = found.scores[0].topk(most)
        order = order[scores > 0]
        names = "found_boxes", "found_scores", "found_probabilities"
        return {name: values[0].index_select(0, order) for name, values in zip(names, found, strict=True)}

    def _given(self, outputs: Outputs, boxes: Tensor, text: Tensor | None) -> Tensor:
        # One extra box that no other sees, because runtimes stumble over empty tensors.
        count = boxes.shape[0]
        context = torch.arange(count + 1) < count
        text = None if text is None else F.pad(text.long(), (0, 0, 0, 1))[None]
        logits = self.model.classify(outputs.features, F.pad(boxes, (0, 0, 0, 1))[None], context[None], text)
        return logits[0, :-1].softmax(-1)


def _padding(side: Any, canvas: int) -> Any:
    """Up to the canvas or the next multiple, in a form whose divisibility the exporter can prove."""
    return CANVAS_MULTIPLE * torch.sym_max(canvas // CANVAS_MULTIPLE, (side - 1) // CANVAS_MULTIPLE + 1) - side
