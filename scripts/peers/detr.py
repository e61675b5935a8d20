"""The DETR peer: a detector that was pretrained on COCO, fine-tuned by its paper's recipe."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou_loss

from scripts.peers.training import HeldOut, Peer, Recipe, scored
from unet.process import without_telemetry
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.prediction import Prediction
from unet.workflows.run_builder import RunParts

CHECKPOINT = "facebook/detr-resnet-50"
_L1_WEIGHT, _GIOU_WEIGHT, _EMPTY_WEIGHT = 5.0, 2.0, 0.1
_STRIDE = 32
_TRAINED_STAGES = ("layer2", "layer3", "layer4")


def load_detr(box_classes: int) -> Any:
    """With a new last layer for the classes."""
    with without_telemetry():
        from transformers import DetrForObjectDetection

    return DetrForObjectDetection.from_pretrained(
        CHECKPOINT, num_labels=box_classes, ignore_mismatched_sizes=True, dtype=torch.float32
    )


class EveryLayer(nn.Module):
    """DETR's forward pass for images that fill one canvas, with the answer of each decoder layer.

    The library's own waits for the device, which no CUDA graph can, and with `auxiliary_loss` it normalises between
    layers, which the pretrained weights do not expect.
    """

    positions: Tensor

    def __init__(self, detr: Any, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.detr, cells = detr, (canvas[0] // _STRIDE, canvas[1] // _STRIDE)
        positions = detr.model.position_embedding(
            shape=torch.Size((1, 1, *cells)), device="cpu", dtype=torch.float32, mask=torch.ones(1, *cells)
        )
        self.register_buffer("positions", positions.flatten(2).transpose(1, 2), persistent=False)
        for module in detr.modules():
            if type(module).__name__ == "DetrFrozenBatchNorm2d":
                module.forward = partial(_frozen_batch_norm, module)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Layers x B x queries of class logits, and of centres and sizes as shares of the canvas."""
        model = self.detr.model
        memory = model.input_projection(model.backbone.model(images)[-1]).flatten(2).transpose(1, 2)
        memory = F.dropout(memory, model.encoder.dropout, self.training)
        for layer in model.encoder.layers:
            attended, _ = layer.self_attn(memory, attention_mask=None, position_embeddings=self.positions)
            memory = layer.self_attn_layer_norm(memory + F.dropout(attended, layer.dropout, self.training))
            memory = layer.final_layer_norm(memory + layer.mlp(memory))
        queries = model.query_position_embeddings.weight.expand(len(images), -1, -1)
        states = [torch.zeros_like(queries)]
        for layer in model.decoder.layers:
            states.append(layer(states[-1], None, self.positions, queries, memory))
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would move boxes by whole pixels
            answers = model.decoder.layernorm(torch.stack(states[1:]).float())
            return self.detr.class_labels_classifier(answers), self.detr.bbox_predictor(answers).sigmoid()


def _frozen_batch_norm(module: Any, maps: Tensor) -> Tensor:
    """One kernel, where the library has several and leaves half precision."""
    return F.batch_norm(maps, module.running_mean, module.running_var, module.weight, module.bias)


def set_loss(logits: Tensor, boxes: Tensor, labels: Tensor, truth: Tensor, counts: list[int]) -> Tensor:
    """DETR's loss, summed over the layers, which are matched at once. Each image's first `counts` rows are boxes."""
    layers, images, queries, classes = logits.shape
    with torch.no_grad():
        named = logits.softmax(-1).gather(3, labels.clamp(min=0)[None, :, None].expand(layers, -1, queries, -1))
        costs = (_box_loss(*torch.broadcast_tensors(boxes[:, :, :, None], truth[None, :, None])) - named).cpu().numpy()
    matches = [
        (layer, image, *pair)
        for layer, image in np.ndindex(layers, images)
        for pair in zip(*linear_sum_assignment(costs[layer, image, :, : counts[image]]), strict=True)
    ]
    layer, image, query, row = torch.from_numpy(np.array(matches, np.int64).reshape(-1, 4)).to(logits.device).T
    targets = torch.full((layers, images, queries), classes - 1, device=logits.device)
    targets[layer, image, query] = labels[image, row]
    weights = torch.ones(classes, device=logits.device)
    weights[-1:] = _EMPTY_WEIGHT
    class_loss = layers * F.cross_entropy(logits.flatten(0, 2), targets.flatten(), weights)
    return class_loss + _box_loss(boxes[layer, image, query], truth[image, row]).sum() / max(sum(counts), 1)


def _box_loss(found: Tensor, truth: Tensor) -> Tensor:
    corners = (box_convert(each.reshape(-1, 4), "cxcywh", "xyxy") for each in (found, truth))
    overlap = generalized_box_iou_loss(*corners).view(found.shape[:-1])
    return _L1_WEIGHT * (found - truth).abs().sum(-1) + _GIOU_WEIGHT * overlap


class DetrPeer(Peer):
    heads = ("finder",)
    recipe = Recipe(rates=(5e-5, 1e-4, 2e-4), backbone_share=0.1, weight_decay=1e-4, clip_norm=0.1)

    def __init__(self, run: RunParts, device: torch.device) -> None:
        detr, canvas = load_detr(len(run.spec.box_classes)), run.spec.preprocessing.canvas
        for name, parameter in detr.model.backbone.model.named_parameters():
            parameter.requires_grad_(name.startswith(_TRAINED_STAGES))
        super().__init__(run, EveryLayer(detr, canvas).train(), detr.model.backbone, device)
        self._extent = torch.tensor(canvas[::-1] * 2, device=device)
        self.graph(self.model)

    def loss(self, batch: Batch) -> Tensor:
        counts = batch.valid.sum(1).tolist()
        with self.autocast():
            logits, boxes = self.model(self.images(batch))
        return set_loss(logits, boxes, batch.labels, box_convert(batch.boxes / self._extent, "xyxy", "cxcywh"), counts)

    def predict(self, images: HeldOut) -> Iterator[Prediction]:
        """A query may name runner-up classes, as our boxes do."""
        with self.autocast():
            logits, boxes = self.model(self.images(images.batch))
        odds = logits[-1].softmax(-1)[..., :-1].cpu()
        corners = (box_convert(boxes[-1], "cxcywh", "xyxy") * self._extent).cpu()
        for own_odds, own_corners, size, record in zip(odds, corners, images.sizes, images.records, strict=True):
            scores, places = own_odds.flatten().topk(min(3 * self.run.spec.max_detections, own_odds.numel()))
            queries, labels = torch.unravel_index(places, own_odds.shape)
            found = Boxes.of(own_corners[queries].numpy().clip(0, size[::-1] * 2), labels)
            yield Prediction((), (), found=scored(scale_boxes(found, size, (record.height, record.width)), scores))
