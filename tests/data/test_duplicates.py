import cv2
import numpy as np
import pytest

from scripts.benchmarks.duplicates import fingerprint_of, groups_of, measure
from tests.pictures import as_jpeg, exposed, form, photo, photos, write_set
from unet.data import neighbours
from unet.imaging.fingerprint import stack


def partitions(images):
    """The sets of indices that are copies, and that stay on one side, where there are several."""
    found = groups_of([fingerprint_of(np.atleast_3d(image)) for image in images])
    sets = ({frozenset(np.flatnonzero(numbers == each).tolist()) for each in numbers} for numbers in found)
    return [{each for each in kind if len(each) > 1} for kind in sets]


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize(
    "change",
    [
        np.copy,
        lambda pixels: as_jpeg(pixels, 50),
        lambda pixels: as_jpeg(cv2.resize(pixels, (160, 160), interpolation=cv2.INTER_AREA)),
        lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY),
        lambda pixels: pixels.astype(np.uint16) * 257,
    ],
)
def test_a_copy_is_found(change, others):
    images = [photo(seed, (320, 240)) for seed in range(others + 1)]
    assert partitions([change(images[0]), *images])[0] == {frozenset({0, 1})}


@pytest.mark.parametrize(("parts", "exposures"), [(2, 3), (20, 3), (5, 20)])
def test_exposures_of_a_part_stay_together_and_are_no_copies(parts, exposures):
    rng, gains = np.random.default_rng(0), np.linspace(0.4, 1.4, exposures)
    images = [exposed(photo(part) + rng.normal(0, 3, (64, 96, 3)), gain) for part in range(parts) for gain in gains]
    assert partitions(images) == [set(), {frozenset(range(i, i + exposures)) for i in range(0, len(images), exposures)}]


@pytest.mark.parametrize(("templates", "fillings"), [(1, 3), (1, 40), (10, 3)])
@pytest.mark.parametrize("stored_as", [np.copy, as_jpeg])
def test_forms_of_one_template_stay_apart_and_a_copy_among_them_is_found(templates, fillings, stored_as):
    forms = [stored_as(form(template, filling)) for template in range(templates) for filling in range(fillings)]
    assert partitions([as_jpeg(forms[0], 85), *forms]) == [{frozenset({0, 1})}] * 2


def test_a_fixed_camera_tells_its_spots_apart():
    """Most of each photo is the same view, under a light that wanders."""
    rng, (view, light) = np.random.default_rng(0), (photo(seed, (192, 128)).astype(float) for seed in (100, 101))
    spots = [0.2 * photo(spot, (192, 128)) for spot in range(30) for _ in range(2)]
    images = [exposed(0.6 * view + rng.uniform(0, 0.2) * light + rng.normal(spot, 3), 1) for spot in spots]
    assert partitions(images)[1] == {frozenset({index, index + 1}) for index in range(0, 60, 2)}


def test_shots_of_a_view_in_which_nothing_changes_are_no_copies():
    rng = np.random.default_rng(0)
    assert partitions([exposed(rng.normal(photo(0), 3), 1) for _ in range(30)])[0] == set()


def test_blank_images_are_copies_only_if_identical():
    assert partitions([np.full((9, 9), level, np.uint8) for level in (0, 0, 1, 255)]) == [{frozenset({0, 1})}] * 2


def test_a_fingerprint_stays_what_checkpoints_hold():
    """One bright pixel keeps 24/25 of its level, and takes 1/25 from each of its neighbours."""
    pixels = np.zeros((64, 64, 1), np.uint8)
    pixels[20, 30] = 250
    (found,) = stack([fingerprint_of(pixels)])
    assert (found.nbytes, found["size"].tolist(), found["brightness"]) == (1056, [64, 64], 250 / 4096)
    sums = (found["sketch"].reshape(32, 16) * np.sqrt(8) / 10).round()
    assert (sums[9:12, 7:9].tolist(), np.abs(sums).sum()) == ([[2, -2], [-29, 0], [-2, 1]], 36)


def test_a_large_set_is_searched_in_cells_and_loses_few_pairs(monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_COMPARED", 200)
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(1000, 256)).repeat(2, 0) + rng.normal(0, 0.15, (2000, 256))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows, others, cosines = neighbours.nearest(vectors, 4, 0.5)
    assert len(rows) >= 1990 and (others == rows ^ 1).all()
    np.testing.assert_allclose(cosines, (vectors[rows] * vectors[others]).sum(1), atol=1e-5)


def test_the_benchmark(tmp_path):
    row = measure(write_set(tmp_path / "set", photos(range(4)) | {"q.jpg": photo(3)}))
    assert (row[:6], row[8]) == (["set", 5, 1, 2, 2, "100 / 100"], "0 / 100")
