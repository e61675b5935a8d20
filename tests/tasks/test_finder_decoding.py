import numpy as np
import pytest
import torch

from unet.evaluation.average_precision import AveragePrecision
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Truth
from unet.tasks.finder.decoding import vote


def scored(corners, scores, probabilities):
    probabilities = np.float32(probabilities)
    return ScoredBoxes(Boxes.of(corners, probabilities.argmax(1)), np.float32(scores), probabilities)


@pytest.mark.parametrize("most_boxes", [100, 10**6])
def test_close_cells_vote_by_their_squared_score_and_overlap(most_boxes):
    corners = torch.tensor([[[0, 0, 100, 10], [0, 0, 80, 10], [0, 0, 50, 10], [0, 0, 0, 0]]]).float()
    voted = vote(corners[:, [0, 2, 3]], corners, torch.tensor([[0.8, 0.5, 0.4, 0]]), most_boxes)
    # The first: weights 0.64 and (0.5 x 0.8)^2. The second: 0.16 for itself and (0.5 x 0.625)^2.
    assert voted[0, :, 2].tolist() == pytest.approx([96, 61.37, 0], abs=0.01)


def test_runners_up_score_by_their_own_probability():
    found = scored([[0, 0, 9, 9], [20, 0, 29, 9]], [0.4, 0.2], [[0.1, 0.5, 0.05, 0.35], [0.97, 0.01, 0.01, 0.01]])
    listed = found.with_runners_up()
    assert listed.boxes.labels.tolist() == [1, 3, 0, 0]
    assert listed.boxes.corners[:, 0].tolist() == [0, 0, 20, 0]
    assert listed.scores == pytest.approx([0.4, 0.28, 0.2, 0.08])
    assert Prediction((), (), found=listed).confident(0.1).found.scores == pytest.approx([0.4, 0.2])


def test_runners_up_count_for_ap_but_not_for_the_threshold():
    truth = Boxes.of([[0, 0, 9, 9], [20, 0, 29, 9]], [0, 1])
    metric = AveragePrecision(("first", "second"))
    metric.add(
        Truth("image", None, truth),
        Prediction((), (), found=scored(truth.corners, [0.9, 0.3], [[1, 0], [0.6, 0.4]]).with_runners_up()),
    )
    assert metric.scores().metrics["ap"] == 1
    assert metric.scores().score_threshold == pytest.approx(0.6)
