import numpy as np
import pytest
import tifffile

from tests import dataset_writers as w
from unet.errors import InputError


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
