import numpy as np
import pytest
import torch
from PIL import Image

from tests.inference_builders import ColourModel, painted, random_model, two_boxes
from unet.errors import InputError, RunError
from unet.inference.objects import cleaned
from unet.inference.predictor import Predictor
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Preprocessing

CPU = torch.device("cpu")
NOISE = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(random_model(), 0.2, CPU)


def test_results_are_at_the_original_size():
    boxes = two_boxes().moved(two_boxes().corners * 4)
    image, mask = painted((256, 200), boxes)
    prediction = Predictor(ColourModel(), 0.5, CPU).predict(image, boxes.corners[::-1], ["b", "a"])
    assert (prediction.mask == mask).mean() > 0.999
    assert prediction.found.boxes.corners.tolist() == boxes.corners.tolist()
    assert prediction.found.scores == pytest.approx(1 / (1 + np.exp(-3)), abs=2e-3)
    assert (prediction.given.boxes.labels.tolist(), prediction.given.boxes.texts) == ([1, 0], ("b", "a"))


def test_a_path_a_pil_image_and_arrays_agree(predictor, tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "noise.png")
    expected = predictor.predict(NOISE)
    opaque = np.dstack([NOISE, np.full((70, 90), 255, np.uint8)])
    for image in tmp_path / "noise.png", str(tmp_path / "noise.png"), Image.fromarray(NOISE), opaque:
        prediction = predictor.predict(image)
        np.testing.assert_array_equal(prediction.mask, expected.mask)
        np.testing.assert_array_equal(prediction.found.scores, expected.found.scores)
    assert predictor.predict(NOISE[::-1, :1, 0]).mask.shape == (70, 1)


@pytest.mark.parametrize("threshold", [0.28, 0.38])
def test_a_threshold_only_filters(predictor, threshold):
    everything = predictor.predict(NOISE, threshold=0).confident(0).found
    kept = predictor.predict(NOISE, threshold=threshold).found
    assert 0 < len(kept.scores) < len(everything.scores)
    np.testing.assert_allclose(kept.probabilities, everything.above(threshold).probabilities, atol=1e-5)


def test_text_reaches_the_given_boxes_alone(predictor):
    first, second = (predictor.predict(NOISE, [(4, 8, 24, 20)], [text]) for text in ("Total", "12.50"))
    assert np.abs(first.given.probabilities - second.given.probabilities).max() > 1e-3
    np.testing.assert_array_equal(first.found.scores, predictor.predict(NOISE).found.scores)
    assert predictor.predict(NOISE, []).given.probabilities.shape == (0, 2)


def test_given_boxes_that_cross_tiles_come_back_whole():
    boxes = Boxes.of([(150, 100, 290, 190), (10, 10, 280, 30), (55, 55, 75, 75)], [1, 0, 1])
    predictor = Predictor(ColourModel(preprocessing=Preprocessing((64, 64), None, tile_scale=0.5)), 0.5, CPU)
    given = predictor.predict(painted((200, 300), boxes)[0], boxes.corners).given.boxes
    assert (given.corners.tolist(), given.labels.tolist()) == (boxes.corners.tolist(), [1, 0, 1])


def test_small_or_unsure_regions_become_background():
    mask = np.uint8([[1, 1, 0, 1, 2, 2, 0, 2, 2]])
    prediction = Prediction((), (), mask, mask_confidence=np.float16([[0.9, 0.6, 0, 1, 0.9, 0.4, 0, 1, 1]]))
    assert cleaned(prediction, 0, 2).mask.tolist() == [[1, 1, 0, 0, 2, 2, 0, 2, 2]]
    assert cleaned(prediction, 0.7, 0).mask.tolist() == [[1, 1, 0, 1, 0, 0, 0, 2, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((NOISE / 255,), "float64 array"),
        ((NOISE.transpose(2, 0, 1),), "height x width x channels"),
        (("missing.png",), "missing.png"),
        ((NOISE, [1, 2, 3, 4]), "rows of four"),
        ((NOISE, [(1, 2, 3, 4)], ["a", "b"]), "one string for each"),
        ((NOISE, [(30, 30, 10, 10)]), "reversed"),
        ((NOISE, [(300, 0, 400, 10)]), "outside its 90 x 70"),
        ((NOISE, [(0, 0, np.nan, 10)]), "nan"),
    ],
)
def test_bad_input_is_explained(predictor, arguments, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(*arguments)


def test_a_broken_model_gives_no_result():
    model = random_model()
    model.heads.masks.predict.bias[0] = torch.nan
    with pytest.raises(RunError, match="NaN"):
        Predictor(model, 0.2, CPU).predict(NOISE)


def test_missing_channels_are_refused():
    model = ColourModel(preprocessing=Preprocessing((64, 64), (64, 64), channels=5))
    with pytest.raises(InputError, match="3 of the 5 channels"):
        Predictor(model, 0.5, CPU).predict(NOISE)


def test_running_out_of_memory_names_the_cure(predictor, monkeypatch):
    monkeypatch.setattr(type(predictor.model), "features", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunError, match="--batch-size"):
        predictor.predict(NOISE)
