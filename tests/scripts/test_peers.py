"""What the peers do their own quicker way, against their libraries."""

import numpy as np
import pytest
import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image

from scripts.peers.detr import EveryLayer, set_loss
from scripts.peers.mask_rcnn import pasted
from scripts.peers.training import validation_steps
from tests.scripts.tiny_detr import tiny_detr


def test_detr_answers_and_loses_as_in_transformers():
    torch.manual_seed(0)
    detr, images, counts = tiny_detr(3).eval(), torch.randn(3, 3, 64, 96), [2, 0, 4]
    for parameter in detr.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)  # or every query would give the same answer
    labels, truth = torch.randint(3, (3, 4)), torch.rand(3, 4, 4) / 2 + 0.1
    targets = [{"class_labels": labels[row, :count], "boxes": truth[row, :count]} for row, count in enumerate(counts)]
    expected = detr(images, labels=targets)

    logits, boxes = EveryLayer(detr, (64, 96)).eval()(images)

    torch.testing.assert_close((logits[-1], boxes[-1]), (expected.logits, expected.pred_boxes), atol=1e-4, rtol=1e-4)
    first_layer = detr.loss_function(logits[0], targets, "cpu", boxes[0], detr.config)[0]
    assert set_loss(logits, boxes, labels, truth, counts).item() == pytest.approx(
        (first_layer + expected.loss).item(), 1e-4
    )


def test_masks_are_pasted_as_in_torchvision():
    odds, corners = torch.zeros(28, 28), [20.3, 10.6, 180.2, 120.0]
    odds[3:20, 8:] = 1
    expected = paste_masks_in_image(odds[None, None], torch.tensor([corners]), (120, 200))[0, 0].numpy() > 0.5
    mask = np.asarray(pasted(odds.numpy(), corners, (120, 200)))
    assert (mask & expected).sum() / (mask | expected).sum() > 0.96
    assert pasted(odds.numpy(), [200, 120, 200, 120], (120, 200)).area <= 1


def test_validations_are_spread_up_to_the_last_step():
    assert validation_steps(10, 3) == {4, 7, 10} and validation_steps(2, 25) == {1, 2}
