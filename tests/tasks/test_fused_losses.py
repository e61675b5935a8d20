"""The losses' Triton kernels against plain torch. Without a GPU, Triton's interpreter runs them."""

import pytest
import torch

from unet.model.fusion import fusing
from unet.structures.batch import PADDING, Batch
from unet.structures.records import IGNORE
from unet.tasks.finder.head import STRIDES, BoxFinder, FinderOutputs, _cells
from unet.tasks.finder.loss import FinderLoss
from unet.tasks.masks.loss import segmentation_loss

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZE = 96, 160


def both_ways(loss, *inputs):
    """The loss and its gradients, fused and then plain."""
    results = []
    for is_fused in (True, False):
        leaves = [each.to(DEVICE, copy=True).requires_grad_() for each in inputs]
        with fusing(is_fused):
            value = loss(*leaves)
        results.append((value, torch.autograd.grad(3 * value, leaves)))
    return results


def finder_loss(boxes):
    labels = torch.where((boxes[..., 2:] > 0).all(-1), 0, PADDING)
    counted = torch.rand(len(boxes), SIZE[0] // 8, SIZE[1] // 8) < 0.8
    images = torch.zeros(len(boxes), *SIZE, 1)
    batch = Batch(images=images, boxes=boxes, labels=labels, text=labels, targets={"detection_loss_mask": counted})
    batch = batch.map(lambda each: each.to(DEVICE))
    cells = torch.cat([_cells(torch.zeros(1, 1, SIZE[0] // step, SIZE[1] // step), step) for step in STRIDES])
    constants = cells.to(DEVICE), BoxFinder(1, 0).distances.to(DEVICE)
    outputs = torch.randn(len(boxes), len(cells)) * 2, torch.randn(len(boxes), len(cells), 4, 16) - torch.arange(16) / 3
    return lambda scores, sides: FinderLoss()(FinderOutputs(scores, sides, *constants), batch), *outputs


def test_the_finder_on_rival_thin_huge_and_cornered_boxes():
    torch.manual_seed(0)
    first = [[10, 12, 70, 60], [14, 10, 74, 62], [90, 41, 150, 43], [0, 0, 160, 96], [0, 0, 0, 0]]
    second = [[157, 93, 160, 96], [0, 0, 5, 90], [40, 30, 61, 52.5], [0, 0, 0, 0], [0, 0, 0, 0]]
    torch.testing.assert_close(*both_ways(*finder_loss(torch.tensor([first, second]))), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_in_the_sides_reaches_the_guard():
    loss, scores, sides = finder_loss(torch.tensor([[[10.0, 12, 70, 60]]]))
    sides[..., 1, 5] = torch.nan
    assert [bool(value.isnan()) for value, _ in both_ways(loss, scores, sides)] == [True, True]


@pytest.mark.parametrize("classes", [2, 19])
def test_masks_with_ignored_pixels_absent_classes_and_an_unlabelled_image(monkeypatch, classes):
    monkeypatch.setattr("unet.tasks.masks.fused_loss._PROGRAMS", 6)  # so that each takes several blocks
    torch.manual_seed(0)
    masks, weights = torch.randint(classes, (3, 13, 22), dtype=torch.uint8), torch.rand(classes).to(DEVICE) + 0.5
    masks[0, :4], masks[1], masks[2] = IGNORE, IGNORE, masks[2] // 2

    def loss(logits):
        each = segmentation_loss(logits[..., 1:], masks.to(DEVICE), weights, weights.log())
        return each @ torch.tensor([1.0, 2, 3], device=DEVICE)

    torch.testing.assert_close(*both_ways(loss, torch.randn(3, classes, 13, 23) * 3), rtol=1e-4, atol=1e-6)
