"""The finder's cells to boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from unet.inference import onnx_operators
from unet.model.layers import is_exporting
from unet.model.task import Decoding
from unet.structures.prediction import CONFIDENT_SCORE
from unet.tasks.finder.assignment import CELLS_PER_BOX
from unet.tasks.finder.head import FinderOutputs
from unet.tasks.finder.overlap import paired_iou

MIN_SCORE = 0.001
NMS_IOU = 0.6
_ROUNDS = 6  # each settles one more link of a chain of overlapping boxes
_PAIRS_AT_ONCE = 2**22  # the memory of voting grows with the square of an image's boxes


def find_boxes(finder: FinderOutputs, decoding: Decoding, most: int) -> tuple[Tensor, Tensor]:
    """B x N x 4 corners and B x N scores: all boxes that reach `threshold`, and some more. Padding scores 0."""
    corners, scores = top_cells(finder, decoding.limits, most)
    # A box under both bars can neither be kept nor sway the class of one that is.
    least_score = max(MIN_SCORE, min(decoding.threshold, CONFIDENT_SCORE))
    if is_exporting():
        rows, kept_scores = onnx_operators.suppress(corners, scores * (scores >= least_score), NMS_IOU, most)
    elif decoding.rows is None:
        rows, kept_scores = _suppress(corners, scores, least_score, most)
    else:
        rows, kept_scores, overflow = suppress_in_fixed_shapes(corners, scores, least_score, min(decoding.rows, most))
        decoding.overflows.append(overflow)
    return vote(corners.gather(1, rows[..., None].expand(-1, -1, 4)), corners, scores, most), kept_scores


def _suppress(corners: Tensor, scores: Tensor, least_score: float, most: int) -> tuple[Tensor, Tensor]:
    """The rows and scores of the cells that survive."""
    counts = (scores >= least_score).sum(1).tolist()
    kept = [nms(corners[image, :count], scores[image, :count], NMS_IOU) for image, count in enumerate(counts)]
    places = torch.arange(min(most, max(map(len, kept))), device=scores.device)
    rows = torch.stack([F.pad(each, (0, len(places)), value=-1).index_select(0, places) for each in kept])
    survivors = scores.gather(1, rows.clamp(min=0))
    return rows.clamp(min=0), survivors * ((rows >= 0) & (survivors >= least_score))


def suppress_in_fixed_shapes(corners: Tensor, scores: Tensor, least_score: float, rows: int) -> tuple[Tensor, ...]:
    """As `_suppress`, by Cluster-NMS (Zheng et al., 2020), and whether it lacked the rows or the rounds to finish."""
    count = min(rows * CELLS_PER_BOX, scores.shape[1])
    wanted, unseen = scores[:, :count] >= least_score, scores[:, count:] >= least_score
    hides = (paired_iou(corners[:, :count, None], corners[:, None, :count])[0] > NMS_IOU).triu(1).half()
    kept = before = wanted
    for _ in range(_ROUNDS):
        before, kept = kept, wanted & ((kept.half()[:, None] @ hides)[:, 0] == 0)
    survivors, places = (scores[:, :count] * kept).sort(descending=True, stable=True)
    overflow = unseen.any() | (kept != before).any() | (survivors[:, rows:] > 0).any()
    return places[:, :rows], survivors[:, :rows], overflow


def top_cells(finder: FinderOutputs, limits: Tensor, most_boxes: int) -> tuple[Tensor, Tensor]:
    """Corners and scores, best first. `limits` (B x 4) holds the largest corners inside each unpadded image."""
    corners = torch.minimum(finder.corners().nan_to_num().clamp(min=0), limits[:, None])
    has_area = (corners[..., 2] > corners[..., 0]) & (corners[..., 3] > corners[..., 1])
    scores = finder.score_logits.float().sigmoid().nan_to_num() * has_area
    scores, cells = scores.topk(torch.sym_min(most_boxes * CELLS_PER_BOX, scores.shape[1]))
    return corners.gather(1, cells[..., None].expand(-1, -1, 4)), scores


def vote(kept: Tensor, corners: Tensor, scores: Tensor, most_boxes: int) -> Tensor:
    """Each of B x N `kept` boxes as a weighted mean of the cells that it suppressed, whose errors partly cancel."""
    voted, images = [], 1 if is_exporting() else len(kept)  # an exported batch can be of any size
    for part in kept.split(max(_PAIRS_AT_ONCE // (images * most_boxes * CELLS_PER_BOX), 1), 1):
        overlaps = paired_iou(part[:, :, None], corners[:, None])[0]
        weights = (overlaps * scores[:, None]).square() * (overlaps > NMS_IOU)
        voted.append(weights @ corners / weights.sum(-1, keepdim=True).clamp(min=1e-12))
    # Rounded, so that a side on the image's edge stays exactly there and pools the same cells on every runtime.
    return (torch.cat(voted, 1) * 64).round() / 64
