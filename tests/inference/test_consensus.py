import numpy as np
import pytest
import torch

from tests.builders import tiny_spec
from tests.pictures import photo
from unet.inference.consensus import consensus
from unet.inference.runner import Runner
from unet.inference.views import predict_views
from unet.model.network import JointUNet
from unet.structures.boxes import Boxes
from unet.structures.object_masks import ObjectMask, masks_of, with_masks
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Preprocessing
from unet.tasks import TASKS

SIZE = 100, 100


def view(*rows):
    """Each row has corners, a score, and the probability of the second of three classes."""
    corners, scores, second = (np.array(column, np.float32) for column in zip(*rows, strict=True))
    boxes = with_masks(Boxes.of(corners), [ObjectMask.filling(each, SIZE) for each in corners])
    others = (1 - second) / 2
    return Prediction((), (), found=ScoredBoxes(boxes, scores, np.stack([others, second, others], 1)))


def test_the_views_vote_on_a_pixel_with_their_confidence():
    masks = [[1, 1, 1, 2], [1, 1, 2, 1], [1, 1, 0, 1]]
    confidences = [[0.7, 0.5, 0.6, 1], [0.7, 0.4, 0.9, 0.3], [0.7, 0.3, 0.3, 0.3]]
    views = [
        Prediction((), (), np.array([mask], np.uint8), mask_confidence=np.array([confidence], np.float16))
        for mask, confidence in zip(masks, confidences, strict=True)
    ]
    labels = consensus(views, (1, 4), 0.5)
    assert (labels.mask.tolist(), labels.boxes) == ([[1, 1, 2, 2]], None)
    assert labels.confidence[0] == pytest.approx([0.7, 0.4, 0.3, 1 / 3], abs=1e-3)


def test_boxes_are_averaged_and_doubtful_ones_are_neither_object_nor_background():
    seen_once, faint, of_no_clear_class = (50, 0, 60, 10), (70, 0, 80, 10), (0, 50, 10, 60)
    first = view(((0, 0, 20, 20), 0.9, 0.9), (seen_once, 0.8, 0.9), (of_no_clear_class, 0.7, 0.4))
    second = view(((0, 0, 24, 20), 0.3, 0.8), (faint, 0.3, 0.9), (of_no_clear_class, 0.7, 0.4))
    labels = consensus([first, second], SIZE, threshold=0.5)
    assert labels.boxes.corners == pytest.approx(np.array([[0, 0, 21, 20]]))
    assert (labels.boxes.labels.tolist(), masks_of(labels.boxes)[0].area) == ([1], 400)
    assert labels.unsure.corners == pytest.approx(np.array([seen_once, of_no_clear_class]))


@pytest.mark.parametrize("fit", [(64, 64), None])
def test_the_mirrored_view_is_flagged_and_turned_back(fit, narrow_model, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("unet.model.decoder.SWAPPED", {})
    heads, shape = ("masks", "finder", "classifier", "instances"), Preprocessing((64, 64), fit)
    spec = tiny_spec(heads=heads, reads_text=False, trained_mirrored=True, preprocessing=shape, max_detections=5)
    model, image = JointUNet(spec, TASKS).eval(), photo(0, (64 if fit else 80, 48))

    def views(pixels):
        return predict_views(Runner(model, torch.device("cpu")), "a", pixels, 1e-4)

    # While the flag changes nothing, the mirrored view is the mirror image of what a mirrored image gives.
    (plain, mirrored, *others), expected = views(image), views(image[:, ::-1].copy())[0]
    assert [each.mask.shape for each in others] == [image.shape[:2]] * 4
    assert mirrored.mask_confidence == pytest.approx(expected.mask_confidence[:, ::-1], abs=1e-3)
    assert len(expected.found.scores)
    assert mirrored.found.boxes.corners[:, 0] == pytest.approx(
        image.shape[1] - expected.found.boxes.corners[:, 2], abs=0.1
    )
    assert np.array_equal(mirrored.found.masks[0], np.asarray(expected.found.masks[0])[:, ::-1])
    monkeypatch.setattr("unet.model.decoder.SWAPPED", {4: 1.0})
    flagged = views(image)
    assert np.array_equal(flagged[0].mask_confidence, plain.mask_confidence)
    assert not np.array_equal(flagged[1].mask_confidence, mirrored.mask_confidence)
