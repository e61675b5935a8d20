import numpy as np
import pytest
import tifffile
import torch

from tests import dataset_writers as w
from tests.inference_builders import random_model
from unet.documents.pages import find_pages
from unet.errors import InputError
from unet.imaging.canvas import load_sample
from unet.inference.predictor import Predictor
from unet.settings import Data
from unet.structures.preprocessing import Preprocessing


def test_an_image_with_other_bands_is_a_fault_but_grey_and_rgb_mix(tmp_path):
    w.write_voc(tmp_path, "abc")
    w.write_image(tmp_path / "JPEGImages" / "b.png", w.stripes(0, 900, dtype=np.uint16))
    (tmp_path / "JPEGImages" / "a.png").unlink()
    bands = np.ones((w.HEIGHT, w.WIDTH, 5), np.uint8)
    tifffile.imwrite(tmp_path / "JPEGImages" / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match=r"a\.tif: has 5 channels, but most images are grey or RGB"):
        w.load(tmp_path)
    dataset = w.load(tmp_path, skip_bad_samples=True)
    assert [record.channels for record in w.records(dataset)] == [1, 3]
    assert "multiplied by 257" in w.notes(dataset)


@pytest.mark.parametrize(("alpha", "pixel"), [("channel", [0, 100, 255, 51]), ("transparency", [204, 224, 255])])
def test_a_fourth_band_is_asked_about_once_and_predicted_on_as_it_was_learnt(tmp_path, alpha, pixel):
    w.write_yolo(tmp_path, "ab")
    for name in "ab":
        w.write_image(tmp_path / "images" / f"{name}.png", np.full((24, 40, 4), (0, 100, 255, 51), np.uint8))
    with pytest.raises(InputError, match=r"a\.png \(like 1 other image\).*Data\.alpha = 'channel'"):
        w.load(tmp_path, skip_bad_samples=True)
    record = w.records(w.load(tmp_path, alpha=alpha))[0]
    preprocessing = Preprocessing((32, 64), (24, 40), channels=record.channels)
    assert load_sample(record, preprocessing).image[0, 0].tolist() == pixel
    predictor = Predictor(random_model(preprocessing=preprocessing), 0.5, torch.device("cpu"), Data(alpha=alpha))
    prepared = predictor.preparer.prepare_page(predictor, find_pages([record.image])[0])
    assert prepared.image.sample.image[0, 0].tolist() == pixel
