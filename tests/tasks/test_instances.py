"""Objects' masks: how they are held, how they follow augmentation, and how the head learns and joins them."""

import pickle
import weakref
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from tests.pipeline_samples import painted_set, planned
from unet.data.readers import Shape
from unet.data.shape_masks import ShapeMask
from unet.imaging.canvas import scale_sample
from unet.imaging.raster import turn_upright
from unet.inference.objects import outlined
from unet.loading.augmentation import A, Augmenter
from unet.loading.batching import Collator
from unet.loading.splicing import splice
from unet.settings import Augmentation
from unet.structures.boxes import Boxes
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import PARTS, Prediction, ScoredBoxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Sample
from unet.structures.tiles import PreparedImage, Tile
from unet.tasks.instances import InstanceTask
from unet.tasks.instances.head import InstanceOutputs, grid_points, sample_points, widened
from unet.tasks.instances.loss import InstanceLoss, mask_targets, target_regions
from unet.tasks.instances.merging import InstanceMerger

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
SIZE = (64, 64)


def mask_of(whole):
    left, top, width, height = cv2.boundingRect(whole.astype(np.uint8))
    return ObjectMask.of(whole[top : top + height, left : left + width], left, top, whole.shape)


def shapes_sample():
    """Each channel shows one object: a triangle, a ring that overlaps it, and a thin line with a dot apart from it."""
    planes = np.zeros((3, *SIZE), np.uint8)
    cv2.fillPoly(planes[0], [np.array([(8, 6), (40, 12), (14, 36)])], 255)
    cv2.circle(planes[1], (32, 26), 11, 255, 6)
    cv2.line(planes[2], (6, 58), (50, 44), 255, 2)
    cv2.circle(planes[2], (56, 56), 3, 255, -1)
    masks = [mask_of(plane > 0) for plane in planes]
    corners = [(each.left, each.top, each.window[1].stop, each.window[0].stop) for each in masks]
    return Sample("shapes", np.dstack(planes), boxes=with_masks(Boxes.of(corners, [0, 1, 2]), masks))


@quick
@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.6, 1.0]))
def test_a_window_gives_the_pixels_area_and_rle_of_the_whole_image(seed, density):
    rng = np.random.default_rng(seed)
    whole = np.zeros(rng.integers(1, 7, 2), bool)
    top, left = rng.integers(0, whole.shape) * rng.integers(0, 2)
    window = whole[top : rng.integers(top, 9) + 1, left : rng.integers(left, 9) + 1]
    window[:] = rng.random(window.shape) < density
    mask = ObjectMask.of(window, int(left), int(top), whole.shape)
    np.testing.assert_array_equal(mask, whole)
    assert mask.area == whole.sum()
    assert mask.rle["counts"] == coco_mask.encode(np.asfortranarray(whole, np.uint8))["counts"].decode()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_shape_in_pieces_is_pycocotools_mask_turned_upright(orientation):
    polygons = [[3, 2, 14, 4, 6, 11], [20, 12, 27.5, 13, 24, 18]]
    stored = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, 20, 30)))
    upright = turn_upright(stored, orientation)
    np.testing.assert_array_equal(ShapeMask(Shape("a", polygons=polygons), upright.shape, orientation).load(), upright)


@pytest.mark.parametrize(
    ("transforms", "change", "tolerance"),
    [
        ((), lambda sample, rng: sample, 0.02),
        ((), lambda sample, rng: scale_sample(sample, (96, 80)), 0.03),
        ((), lambda sample, rng: splice(sample, sample, 0, rng), 0.03),
        ([A.HorizontalFlip(p=1), A.Transpose(p=1)], lambda sample, rng: sample, 0.04),
        ([A.GridDistortion(p=1), A.RandomCrop(48, 56)], lambda sample, rng: sample, 0.05),
    ],
    ids=["affine", "scaled", "spliced", "flipped", "distorted"],
)
def test_masks_follow_the_pixels_through_augmentation(tmp_path, transforms, change, tolerance):
    plan = planned(painted_set(tmp_path), augmentation=Augmentation(rotate=40, transforms=transforms), image_size=64)
    plan = replace(plan, preprocessing=replace(plan.preprocessing, canvas=SIZE, intensity_range=(0, 0)))
    errors = []
    for rng in map(np.random.default_rng, range(12)):
        sample = Augmenter(plan)(change(shapes_sample(), rng), rng)
        image = torch.from_numpy(sample.image.copy()).permute(2, 0, 1)[None]
        points = grid_points(target_regions(torch.from_numpy(sample.boxes.corners)), 40)
        shown, targets = sample_points(image, points[None])[0].numpy(), mask_targets(sample)["object_masks"]
        for row, (label, box) in enumerate(zip(sample.boxes.labels, sample.boxes.corners, strict=True)):
            inside = ((points[row].numpy() > box[:2] + 1) & (points[row].numpy() < box[2:] - 1)).all(-1)
            errors += (np.abs(shown[label, row] - targets[row])[inside] / 255).tolist()
    assert len(errors) > 10_000 and np.mean(errors) < tolerance


def test_minimising_the_loss_gives_overlapping_thin_and_broken_objects_back():
    sample, shape = shapes_sample(), Preprocessing(SIZE, SIZE)
    batch = Collator(shape, [InstanceTask().targets])([sample], SIZE, bucket=4)
    # Sharp bases, and blends that cannot draw: only the right mix of bases fits.
    bases, weights = batch.images.permute(0, 3, 1, 2) / 127.5 - 1, torch.zeros(1, 4, 4, 1, 1, requires_grad=True)
    outputs = InstanceOutputs(bases, widened(batch.boxes), weights.expand(-1, -1, -1, 28, 28), [])
    optimizer = torch.optim.Adam([weights], 0.2)
    for _ in range(40):
        optimizer.zero_grad()
        InstanceLoss()(outputs, batch).backward()
        optimizer.step()
    assert not weights.grad[0, 3].any()  # padding
    image = PreparedImage.of(sample, SIZE, sample.boxes, shape)
    merger = InstanceMerger(image, 0.0)
    decoded = {"given_regions": outputs.regions[0].numpy(), "given_blends": outputs.blends[0].detach().numpy()}
    merger.add(
        Tile(image, 0, sample, np.zeros(4), np.arange(3), np.ones(3, bool)),
        decoded | {"object_bases": bases[0].numpy()},
    )
    masks = merger.finish(Prediction((), ())).given.masks
    np.testing.assert_array_equal(np.dstack(masks), sample.image > 0)


def test_a_mask_lets_go_of_the_bases_once_it_is_blended_and_pickles_without_them():
    sample, blend = Sample("a", np.zeros((*SIZE, 3), np.uint8)), np.ones((1, 4, 28, 28), np.float32)
    image = PreparedImage.of(sample, SIZE, Boxes.of([(2, 3, 10, 7)]), Preprocessing(SIZE, SIZE))
    merger, bases = InstanceMerger(image, 0.0), np.zeros((3, *SIZE), np.float32)
    decoded = {"given_regions": image.given.corners, "given_blends": blend, "object_bases": bases}
    merger.add(Tile(image, 0, sample, np.zeros(4), np.arange(1), None), decoded)
    prediction, held = merger.finish(Prediction((), ())), weakref.ref(bases)
    del merger, bases, decoded
    assert held() is not None
    [mask] = pickle.loads(pickle.dumps(outlined(prediction))).given.masks
    assert held() is None and type(mask) is ObjectMask and (mask.left, mask.top, mask.area) == (2, 3, 32)


@pytest.mark.parametrize("enlarged", [1, 3])
def test_an_object_over_four_tiles_comes_back_whole_at_the_original_size(enlarged):
    size, shape = (96, 96), Preprocessing(SIZE, None, 1 / enlarged)

    def depth(scale):
        y, x = (np.indices((96 * scale, 96 * scale)) + 0.5) / scale
        return np.float32(38.2 - np.hypot(x - 50, y - 46))

    image = PreparedImage.of(Sample("disc", np.zeros((*size, 3), np.uint8)), depth(enlarged).shape, None, shape)
    merger, blend = InstanceMerger(image, 0.5), np.zeros((1, 4, 28, 28), np.float32)
    blend[:, 0] = 1
    for number, (left, top, right, bottom) in enumerate(image.grid.windows):
        box = torch.tensor([[11.0, 7, 89, 85]]) - torch.tensor([left, top, left, top])
        decoded = {"found_scores": np.float32([0.9 if number else 0.1]), "found_blends": blend}
        decoded["found_regions"] = widened(box.clamp(0, 64)).numpy()
        decoded["object_bases"] = np.stack([depth(1)[top:bottom, left:right]] * 3)
        merger.add(Tile(image, number, image.sample, np.float32([left, top] * 2), np.arange(0), None), decoded)
    parts = np.fromiter([tuple((number, 0) for number in range(4))], object)
    found = ScoredBoxes(Boxes.of([(0, 0, 1, 1)], **{PARTS: parts}), np.float32([0.9]), np.zeros((1, 0), np.float32))
    (mask,) = merger.finish(Prediction((), (), found=found)).found.masks
    assert (np.asarray(mask) != (depth(enlarged) >= 0)).sum() <= 2 * enlarged
