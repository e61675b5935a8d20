import json

import numpy as np
import pytest
import torch
from PIL import Image

import unet
from tests.builders import write_checkpoint
from tests.inference_builders import ColourModel, painted, random_model
from tests.inference_datasets import unet_command
from unet.data.seen import Seen
from unet.errors import InputError
from unet.imaging.fingerprint import fingerprint
from unet.inference.predictor import Predictor
from unet.inference.preparation import Preparer
from unet.model import checkpoints
from unet.structures.boxes import Boxes
from unet.workflows.seen_images import describe_images

DOTS = Boxes.of([(x, y, x + 4, y + 4) for x in (22, 86) for y in (22, 86)])
SCENE = painted((128, 128), DOTS)[0]
MOSAIC = np.tile(SCENE, (4, 4, 1))  # shrunk to 64 px, its dots fade away


def model(sizes=((128, 128),), **changes):
    return Predictor(ColourModel(**changes), 0.5, torch.device("cpu"), training_sizes=sizes)


def test_tiles_find_every_object_of_a_mosaic(tmp_path, monkeypatch, caplog):
    predictor, starts = model(), range(22, 512, 64)
    prediction = predictor.predict(MOSAIC, tile_scale=0.5)
    assert sorted(prediction.found.boxes.corners.tolist()) == [[x, y, x + 4, y + 4] for x in starts for y in starts]
    assert not caplog.text and not predictor.predict(MOSAIC).found.scores.size
    monkeypatch.setattr("unet.workflows.load.load", lambda run, device: predictor)
    Image.fromarray(MOSAIC).save(tmp_path / "a.png")
    unet_command("predict", "run", tmp_path / "a.png", "--tile-scale", 0.5, "--out", tmp_path / "out")
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())["annotations"]) == 64


@pytest.mark.parametrize("predictor", [model(), model(()), model(finds_boxes=False)])
def test_a_mosaic_gets_one_warning_and_a_large_photo_none(predictor, caplog):
    predictor.predict(SCENE.repeat(4, 0).repeat(4, 1))
    predictor.predict(np.zeros((1024, 1024, 3), np.uint8))
    assert not caplog.text
    list(predictor.predict_many([MOSAIC] * 3))
    assert caplog.text.count("--tile-scale 0.5 ") == 1


def test_the_checkpoint_tells_the_training_scale(tmp_path, monkeypatch):
    checkpoint = checkpoints.read_checkpoint(write_checkpoint(tmp_path, random_model()))
    seen = Seen(frozenset([fingerprint(np.zeros((160, 320, 3), np.uint8), b"digest")]))
    checkpoints.write_checkpoint(tmp_path / "best.pt", checkpoint | describe_images({}, seen))
    predictor, scales = unet.load(tmp_path, "cpu"), set()
    monkeypatch.setattr(Preparer, "_count_objects", lambda *given: scales.add(given[-1].tile_scale) or 0)
    predictor.predict(MOSAIC)
    assert not scales
    predictor.predict(np.tile(MOSAIC, (1, 2, 1)))
    assert scales == {1, 0.2}


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf"), "1"])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(InputError, match="tile scale"):
        model().predict(SCENE, tile_scale=scale)
