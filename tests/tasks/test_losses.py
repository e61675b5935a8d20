import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou

from tests.builders import random_batch, tiny_criterion, tiny_spec
from unet import settings
from unet.model.criterion import loss_terms
from unet.model.network import JointUNet
from unet.structures.batch import Batch
from unet.structures.records import IGNORE
from unet.tasks import TASKS
from unet.tasks.classes import class_weights
from unet.tasks.finder.assignment import assign
from unet.tasks.finder.loss import FinderLoss
from unet.tasks.finder.overlap import paired_iou
from unet.tasks.masks.loss import MaskLoss, segmentation_loss

quick = hypothesis_settings(max_examples=40, deadline=None, derandomize=True, database=None)
spans = st.tuples(st.floats(0, 62), st.floats(1, 64)).map(lambda span: (span[0], min(64.0, sum(span))))
boxes = st.tuples(spans, spans).map(lambda xy: [xy[0][0], xy[1][0], xy[0][1], xy[1][1]])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return JointUNet(tiny_spec(), TASKS).eval()


@pytest.fixture(scope="module")
def finder(model):
    with torch.no_grad():
        return model(random_batch(count=1)).heads["finder"]


def terms(model, batch, totals=None, **options):
    """Of masks, the finder and the classifier."""
    criterion = tiny_criterion(model, settings.Criterion(**options))
    return loss_terms(criterion.sums(model(batch).heads, batch), criterion.totals(batch) if totals is None else totals)


def joined(*batches):
    return Batch.of({name: torch.cat([each.tensors()[name] for each in batches]) for name in batches[0].tensors()})


def test_class_weights_by_hand():
    expected = [1 / math.log(1.79), 1 / math.log(1.29), 1 / math.log(1.04)]
    assert class_weights(np.array([3, 1, 0]), 1.04).tolist() == pytest.approx(expected)


def test_mask_loss_is_weighted_cross_entropy_plus_dice():
    # Two scored pixels, of classes 0 and 1, each given 3/4: Dice is 3/4 for both, and class 2 is absent.
    probabilities = torch.tensor([[0.75, 0.25, 0.1], [0.25, 0.75, 0.1], [1e-9, 1e-9, 0.8]]).view(1, 3, 1, 3)
    masks = torch.tensor([[[0, 1, IGNORE]]], dtype=torch.uint8)
    loss = segmentation_loss(probabilities.log(), masks, torch.tensor([1.0, 5.0, 2.0]), torch.zeros(3))
    assert loss.item() == pytest.approx(-math.log(0.75) + 2 * 0.25)


def test_the_criterion_supplies_half_of_the_class_weights_push():
    # Even logits become the square roots of the weights: 1 to 3 to 1 for weights of 1, 9 and 1.
    loss, batch = MaskLoss(settings.Criterion(), ("a", "b", "c"), np.ones(3)), random_batch(count=1)
    loss.weights.copy_(torch.tensor([1.0, 9.0, 1.0]))
    batch.targets["masks"].fill_(1)
    assert loss(torch.zeros(1, 3, 64, 64), batch).item() == pytest.approx(-math.log(0.6) + 2 * (1 - 2 * 0.6 / 1.6))


def test_box_loss_is_torchs_weighted_cross_entropy(model):
    batch = random_batch()
    logits = model(batch).heads["classifier"].logits
    expected = F.cross_entropy(
        logits.flatten(0, 1), batch.labels.flatten(), class_weights(np.array([3, 1]), 1.04), ignore_index=-1
    )
    torch.testing.assert_close(terms(model, batch)[2], expected)


def test_each_weight_scales_its_term(model):
    batch = random_batch()
    weighted = terms(model, batch, box_weight=2, segmentation_weight=3, detection_weight=0.5)
    torch.testing.assert_close(weighted, terms(model, batch) * torch.tensor([3, 0.5, 2]))


def test_no_boxes_and_every_pixel_ignored_stay_finite(model):
    batch = random_batch(boxes=0)
    batch.targets["masks"].fill_(IGNORE)
    losses = terms(model, batch)
    assert losses[::2].tolist() == [0, 0]
    assert 0 < losses[1] < 1  # the images are labelled as empty
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(losses.sum(), list(model.parameters())))


def test_an_unlabelled_image_adds_nothing(model):
    labelled, blank = random_batch(), random_batch(count=1, boxes=0, seed=1)
    blank.targets["masks"].fill_(IGNORE)
    blank.targets["detection_loss_mask"].fill_(False)
    together = joined(labelled, blank)
    torch.testing.assert_close(terms(model, together), terms(model, labelled))


def test_parts_of_a_batch_add_up_to_the_whole(model):
    parts = [random_batch(count=1, boxes=1), random_batch(count=2, boxes=7, seed=1), random_batch(count=1, boxes=0)]
    whole = joined(*parts)
    totals = tiny_criterion(model).totals(whole)
    torch.testing.assert_close(sum(terms(model, part, totals) for part in parts), terms(model, whole))


@quick
@given(boxes, boxes)
def test_overlap_agrees_with_torchvision(first, second):
    first, second = torch.tensor([first]), torch.tensor([second])
    expected = box_iou(first, second)[0], generalized_box_iou(first, second)[0]
    torch.testing.assert_close(paired_iou(first, second), expected)


@quick
@given(box=boxes)
def test_every_box_however_thin_gets_cells_on_it(finder, box):
    corners = torch.tensor([[box, [0, 0, 0, 0]]])
    assignment = assign(finder, corners, torch.tensor([[True, False]]), 64, 64)
    assert assignment.shares.sum(-1)[0].tolist() == pytest.approx([1, 0])
    for x, y, stride in finder.cells[assignment.cells[assignment.shares > 0]].tolist():
        assert box[0] - stride / 2 <= x <= box[2] + stride / 2
        assert box[1] - stride / 2 <= y <= box[3] + stride / 2


def test_minimising_the_finders_loss_recovers_the_boxes(finder):
    batch = random_batch(count=1, boxes=3)
    batch.boxes[0, :3] = torch.tensor([[2, 3, 60, 6], [10, 20, 16, 26], [22, 18, 62, 63]])
    logits = [finder.score_logits.clone().requires_grad_(), finder.side_logits.clone().requires_grad_()]
    free = finder._replace(score_logits=logits[0], side_logits=logits[1])
    optimizer = torch.optim.Adam(logits, 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        FinderLoss()(free, batch).backward()
        optimizer.step()
    overlaps = box_iou(batch.boxes[0, :3], free.corners()[free.score_logits > 0])
    assert overlaps.amax(1).min() > 0.9
    assert overlaps.amax(0).min() > 0.8


def test_a_users_loss_may_divide_by_zero_on_an_image_without_a_mask(model):
    def dice(logits, masks):
        predicted, truth = logits.softmax(1)[:, 1] * (masks != IGNORE), masks == 1
        return 1 - 2 * (predicted * truth).sum((1, 2)) / (predicted + truth).sum((1, 2))

    batch = random_batch()
    batch.targets["masks"][1] = IGNORE
    loss = terms(model, batch, segmentation_loss=dice)[0]
    assert 0 < loss < 1
    assert torch.autograd.grad(loss, model.heads.masks.predict.weight)[0].isfinite().all()
