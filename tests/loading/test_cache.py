import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.pipeline_samples import painted_set, stored
from unet.errors import InputError, RunError
from unet.imaging.canvas import load_sample
from unet.loading import cache as cache_module
from unet.loading.cache import GIGABYTE, SampleCache
from unet.structures.preprocessing import Preprocessing

SMALL = Preprocessing((32, 64), (35, 35))
SAMPLE_BYTES = 26 * 35 * 4


@pytest.fixture
def records(tmp_path):
    deep = np.random.default_rng(0).integers(0, 65536, (31, 17, 1), np.uint16)
    return [*painted_set(tmp_path, 3), stored(tmp_path, "deep", deep)]


@pytest.fixture
def decoded(monkeypatch):
    ids = []
    monkeypatch.setattr(cache_module, "load_sample", lambda *args: ids.append(args[0].id) or load_sample(*args))
    return ids


def contents(sample):
    return sample.id, sample.image, sample.image.dtype, sample.mask, sample.boxes and sample.boxes.corners


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("gigabytes", [0, 2.5 * SAMPLE_BYTES / GIGABYTE, 1])
def test_cached_and_streamed_samples_are_the_same(records, tmp_path, gigabytes, bits):
    preprocessing = replace(SMALL, bits=bits)
    cache = pickle.loads(pickle.dumps(SampleCache(records, preprocessing, tmp_path / "cache", gigabytes)))
    for record in records:
        np.testing.assert_equal(contents(cache.get(record)), contents(load_sample(record, preprocessing)))


def test_the_budget_goes_to_the_first_records_and_the_rest_stream(records, tmp_path, decoded):
    cache = SampleCache(records, SMALL, tmp_path, 2.5 * SAMPLE_BYTES / GIGABYTE)
    assert 2 * SAMPLE_BYTES <= cache.path.stat().st_size <= 2.5 * SAMPLE_BYTES
    decoded.clear()
    for record in records:
        cache.get(record)
    assert decoded == ["image2", "deep"]


def test_rivals_build_one_copy(records, tmp_path, decoded):
    with ThreadPoolExecutor(3) as pool:
        caches = list(pool.map(lambda _: SampleCache(records, SMALL, tmp_path, 1), range(3)))
    assert len({cache.path for cache in caches}) == 1 and len(decoded) == len(records)


def test_changed_data_or_preprocessing_is_never_served_stale(records, tmp_path):
    cache = SampleCache(records, SMALL, tmp_path, 1)
    changed = replace(records[1], id="image0")
    assert SampleCache([changed, *records[1:]], SMALL, tmp_path, 1).path != cache.path
    assert SampleCache(records, replace(SMALL, channels=1), tmp_path, 1).path != cache.path
    assert (cache.get(changed).image == cache.get(records[1]).image).all()


def test_a_cut_off_file_is_built_again(records, tmp_path):
    path = SampleCache(records, SMALL, tmp_path, 1).path
    os.truncate(path, 10)
    assert (
        SampleCache(records, SMALL, tmp_path, 1).get(records[2]).image == load_sample(records[2], SMALL).image
    ).all()


def test_pickles_hold_no_pixels_and_samples_cannot_alter_the_cache(records, tmp_path):
    cache = SampleCache(records, SMALL, tmp_path, 1)
    assert len(pickle.dumps(cache)) < SAMPLE_BYTES
    with pytest.raises(ValueError, match="read-only"):
        cache.get(records[0]).image[0] = 1


def test_a_full_disk_names_the_cures_and_leaves_no_file(records, tmp_path, monkeypatch):
    def refuse(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(RunError, match=r"No space left.*Data\.cache_dir.*Data\.cache_gigabytes"):
        SampleCache(records, SMALL, tmp_path / "cache", 1)
    assert not list((tmp_path / "cache").glob("*.bin*"))


def test_a_vanished_image_is_named(records, tmp_path):
    records[1].image.unlink()
    with pytest.raises(InputError, match=r"image1\.png"):
        SampleCache(records, SMALL, tmp_path, 1)
