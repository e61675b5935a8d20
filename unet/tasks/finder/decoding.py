"""The finder's cells to named boxes. Validation, prediction and the exported graph all decode here."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import nms

from unet.model.network import JointUNet, Outputs
from unet.tasks.finder.assignment import CELLS_PER_BOX
from unet.tasks.finder.head import FinderOutputs
from unet.tasks.finder.overlap import paired_iou

MIN_SCORE = 0.001
NMS_IOU = 0.6
CONTEXT_SCORE = 0.3  # found boxes above it inform their neighbours' classes
# The classifier learns from true boxes, so it is too sure of found ones. This softening fits their real odds.
FOUND_TEMPERATURE = 1.5
_PAIRS_AT_ONCE = 2**22  # the memory of attention and of voting grows with the square of an image's boxes


class Found(NamedTuple):
    """Rows past an image's last box have a score of 0."""

    corners: Tensor  # B x N x 4
    scores: Tensor  # B x N
    probabilities: Tensor  # B x N x classes, with no classes if there is no classifier


def find_boxes(model: JointUNet, outputs: Outputs, limits: Tensor, threshold: float) -> Found:
    """Finds every box that scores `threshold` or more, and some that do not."""
    assert outputs.finder is not None
    most = model.spec.max_detections
    corners, scores = top_cells(outputs.finder, limits, most)
    # A box under both bars can neither be kept nor sway one that is, so it need not be classified.
    counts = (scores >= max(MIN_SCORE, min(threshold, CONTEXT_SCORE))).sum(1).tolist()
    kept = [nms(corners[i, :count], scores[i, :count], NMS_IOU)[:most] for i, count in enumerate(counts)]
    rows = pad_sequence(kept, batch_first=True, padding_value=-1)
    images = torch.arange(len(kept), device=rows.device)[:, None]
    voted = vote(corners[images, rows], corners, scores, most)
    return name_boxes(model, outputs.features, voted, scores[images, rows] * (rows >= 0))


def top_cells(finder: FinderOutputs, limits: Tensor, most_boxes: int) -> tuple[Tensor, Tensor]:
    """Corners and scores, best first. `limits` (B x 4) holds the largest corners inside each unpadded image."""
    corners = torch.minimum(finder.corners().nan_to_num().clamp(min=0), limits[:, None])
    has_area = (corners[..., 2] > corners[..., 0]) & (corners[..., 3] > corners[..., 1])
    scores = finder.score_logits.float().sigmoid().nan_to_num() * has_area
    scores, cells = scores.topk(torch.sym_min(most_boxes * CELLS_PER_BOX, scores.shape[1]))
    return corners.gather(1, cells[..., None].expand(-1, -1, 4)), scores


def vote(kept: Tensor, corners: Tensor, scores: Tensor, most_boxes: int) -> Tensor:
    """Each of B x N `kept` boxes as a weighted mean of the cells that it suppressed, whose errors partly cancel."""
    voted = []
    for part in kept.split(max(_PAIRS_AT_ONCE // (len(kept) * most_boxes * CELLS_PER_BOX), 1), 1):
        overlaps = paired_iou(part[:, :, None], corners[:, None])[0]
        weights = (overlaps * scores[:, None]).square() * (overlaps > NMS_IOU)
        voted.append(weights @ corners / weights.sum(-1, keepdim=True).clamp(min=1e-12))
    # Rounded, so that a side on the image's edge stays exactly there and pools the same cells on every runtime.
    return (torch.cat(voted, 1) * 64).round() / 64


def name_boxes(model: JointUNet, features: dict[int, Tensor], corners: Tensor, scores: Tensor) -> Found:
    if model.classifier is None or not corners.shape[1]:
        return Found(corners, scores, scores.new_zeros(*scores.shape, len(model.spec.box_classes)))
    probabilities = (classify(model, features, corners, scores > CONTEXT_SCORE) / FOUND_TEMPERATURE).softmax(-1)
    return Found(corners, scores * probabilities.amax(-1), probabilities)


def classify(
    model: JointUNet, features: dict[int, Tensor], corners: Tensor, context: Tensor, text: Tensor | None = None
) -> Tensor:
    """`model.classify`, a few images at a time when they have very many boxes."""
    step = max(_PAIRS_AT_ONCE // corners.shape[1] ** 2, 1)
    logits = []
    for start in range(0, len(corners), step):
        part = slice(start, start + step)
        maps = {stride: level[part] for stride, level in features.items()}
        logits.append(model.classify(maps, corners[part], context[part], None if text is None else text[part]))
    return torch.cat(logits)
