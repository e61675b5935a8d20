"""The albumentations pipeline, which moves an image, its mask, its boxes and their texts together."""

import copy
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from unet.errors import InputError, RunError
from unet.imaging.canvas import conform, load_sample, padding_value, pixel_type, preview, scale_sample
from unet.loading.affine import UNMIRRORED, Axes, Matrix, draw_mirroring, draw_placement, move_corners, warp
from unet.loading.crops import CropChooser, Points
from unet.loading.data_plan import DataPlan
from unet.loading.remapping import remap_masks
from unet.process import without_telemetry
from unet.settings import Config
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.object_masks import has_mask
from unet.structures.preprocessing import Size
from unet.structures.records import IGNORE, Pixels, Record, Sample

with without_telemetry():
    import albumentations as A

MIN_VISIBILITY = 0.3
# The columns that follow a box's corners through the pipeline.
ROW, VISIBLE = 4, 5
_FIRST_PIXEL = 256  # above every value that a transform fills masks with
RESIZES = (A.Resize, A.RandomScale, A.LongestMaxSize, A.SmallestMaxSize, A.RandomResizedCrop, A.RandomSizedCrop)


class CanvasAffine(A.DualTransform):
    """Like A.Affine, but it is given its matrix and its result has the canvas's size, which saves padding first."""

    def __init__(self, canvas: Size, fill: int) -> None:
        super().__init__(p=1)
        self.canvas, self.fill = canvas, fill

    @property
    def targets_as_params(self) -> list[str]:
        return ["placement"]

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        return {"matrix": data["placement"]}

    def apply(self, image: Pixels, matrix: Matrix, **params: Any) -> Pixels:
        return warp(image, matrix, self.canvas, cv2.INTER_LINEAR, self.fill)

    def apply_to_mask(self, mask: np.ndarray, matrix: Matrix, **params: Any) -> np.ndarray:
        if mask.dtype == np.int32:  # asks which pixel of the canvas each final pixel came from
            return np.arange(math.prod(self.canvas), dtype=np.int32).reshape(self.canvas) + _FIRST_PIXEL
        return warp(mask[..., None], matrix, self.canvas, cv2.INTER_NEAREST, IGNORE)[..., 0]

    def apply_to_bboxes(self, bboxes: np.ndarray, matrix: Matrix, shape: Size, **params: Any) -> np.ndarray:
        corners = move_corners(bboxes[:, :4] * _extent(shape), matrix) / _extent(self.canvas)
        return np.hstack([corners, bboxes[:, 4:]])


class Augmenter:
    """Gives a sample that fits the canvas. Boxes that are mostly cut off join its crowd regions."""

    def __init__(self, plan: DataPlan) -> None:
        self._preprocessing, self._settings = plan.preprocessing, plan.augmentation
        affine = CanvasAffine(plan.preprocessing.canvas, padding_value(plan.preprocessing))
        transforms = [affine, *_prepared(copy.deepcopy(plan.augmentation.transforms))]
        try:
            self._pipeline = A.Compose(
                transforms, A.BboxParams("albumentations"), additional_targets={"origins": "mask"}, strict=True
            )
        except ValueError as error:
            raise InputError(f"Augmentation.transforms: {error}. Check the names against albumentations 2.0.") from None
        # The library's own filter forgets the boxes that it drops, and their remains would be taught as background.
        self._pipeline.processors["bboxes"].filter = _clip_to_image

    def __call__(
        self, sample: Sample, rng: np.random.Generator, centre: Points | None = None, mirrored: Axes = UNMIRRORED
    ) -> Sample:
        size = sample.image.shape[0], sample.image.shape[1]
        placement = draw_placement(size, self._preprocessing.canvas, self._settings, rng, centre, mirrored)
        boxes = NO_BOXES if sample.boxes is None else sample.boxes
        inputs = {"image": sample.image, "bboxes": _as_rows(boxes, sample.crowd, size), "placement": placement}
        if sample.mask is not None:
            inputs["mask"] = sample.mask
        if self._settings.transforms and has_mask(boxes).any():
            inputs["origins"] = np.broadcast_to(np.int32(0), size)
        moved = self._run(inputs, rng, sample.id)
        image = self._checked(moved["image"])
        kept, ignored = _from_rows(moved["bboxes"], boxes.following(placement), image.shape)
        if "origins" in moved:
            kept = remap_masks(kept, moved["origins"].astype(np.int32) - _FIRST_PIXEL, self._preprocessing.canvas)
        if has_mask(kept).any():
            kept = kept.select(rng.permutation(len(kept)))  # only the first few are outlined in training
        mask = None if sample.mask is None else moved["mask"].astype(np.uint8, copy=False)
        return self._fitted(Sample(sample.id, image, mask, None if sample.boxes is None else kept, ignored))

    def _run(self, inputs: dict[str, Any], rng: np.random.Generator, sample_id: str) -> dict[str, Any]:
        seed = int(rng.integers(2**31))
        # One shared stream: `set_random_seed` gives every transform the same numbers, so they would fire together.
        self._pipeline.set_random_state(rng, random.Random(seed))
        try:
            with _seeded_globals(seed + 1) if self._settings.transforms else nullcontext():
                return self._pipeline(**inputs)
        except MemoryError:
            raise
        except Exception as error:
            raise RunError(
                f"Augmenting {sample_id} failed with {type(error).__name__}: {error}\n"
                "Check that each of Augmentation.transforms takes boxes, masks and images of "
                f"{inputs['image'].shape[2]} channels and type {inputs['image'].dtype}."
            ) from error

    def _checked(self, image: Any) -> Pixels:
        expected = pixel_type(self._preprocessing)
        if not isinstance(image, np.ndarray) or image.dtype != expected:
            raise InputError(
                f"Augmentation.transforms must leave the image a {expected} array, not {image.dtype}. "
                "Remove Normalize, ToFloat and ToTensorV2: the model normalises images itself."
            )
        return conform(np.atleast_3d(image), self._preprocessing)

    def _fitted(self, sample: Sample) -> Sample:
        size, canvas = sample.image.shape[:2], self._preprocessing.canvas
        if size[0] <= canvas[0] and size[1] <= canvas[1]:
            return sample
        return scale_sample(sample, replace(self._preprocessing, fit=canvas).scaled_size(*size))


def _prepared(transforms: Sequence[Any]) -> Sequence[Any]:
    for transform in transforms:
        if isinstance(transform, A.BaseCompose):
            _prepared(transform.transforms)
        elif not isinstance(transform, A.BasicTransform):
            raise InputError(
                f"Augmentation.transforms holds {transform!r}, which is not an albumentations transform. "
                "Write each one with brackets, as in [@A.HorizontalFlip()]."
            )
        elif isinstance(transform, RESIZES) and transform.mask_interpolation == cv2.INTER_NEAREST:
            transform.mask_interpolation = cv2.INTER_NEAREST_EXACT  # the default shifts the mask against the image
    return transforms


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Makes a user's transform repeatable even if it draws from the global generators, and leaves those unchanged."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _extent(shape: Sequence[int]) -> np.ndarray:
    return np.array([shape[1], shape[0], shape[1], shape[0]], np.float64)


def _as_rows(boxes: Boxes, crowd: Boxes, size: Size) -> np.ndarray:
    corners = np.concatenate([boxes.corners, crowd.corners]) / _extent(size)
    return _clip_to_image(np.column_stack([corners, np.arange(len(corners)), np.ones(len(corners))]))


def _clip_to_image(rows: np.ndarray, shape: Any = None) -> np.ndarray:
    """Clips boxes to 0..1, and keeps account of the share of each that is left."""
    if not len(rows):
        return np.empty((0, VISIBLE + 1))
    clipped = rows.copy()
    clipped[:, :4] = rows[:, :4].clip(0, 1)
    before, after = rows[:, 2:4] - rows[:, :2], clipped[:, 2:4] - clipped[:, :2]
    inside = (after > 0).all(axis=1)
    clipped = clipped[inside]
    clipped[:, VISIBLE] *= (after[inside] / before[inside]).prod(axis=1)
    return clipped


def _from_rows(rows: np.ndarray, boxes: Boxes, shape: Sequence[int]) -> tuple[Boxes, Boxes]:
    corners, indices = rows[:, :4] * _extent(shape), rows[:, ROW].round().astype(int)
    kept = (indices < len(boxes)) & (rows[:, VISIBLE] >= MIN_VISIBILITY)
    return boxes.select(indices[kept]).moved(corners[kept]), Boxes.of(corners[~kept])


def preview_augmented(record: Record, plan: DataPlan, config: Config, seed: int) -> Sample:
    """One training sample as 8-bit RGB, with the colour jitter that training adds on the device."""
    import torch

    from unet.imaging.colour import jitter_colours

    rng = np.random.default_rng([config.experiment.seed, seed])
    sample = load_sample(record, plan.preprocessing)
    centre = CropChooser(sample, plan.preprocessing.canvas).centre(rng) if plan.preprocessing.tiled else None
    sample = Augmenter(plan)(sample, rng, centre, draw_mirroring(plan.augmentation, rng))
    image = torch.from_numpy(preview(sample.image, plan.preprocessing)).permute(2, 0, 1)[None] / 255
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        image = jitter_colours(image[:, : plan.preprocessing.channels], plan.augmentation.colour)
    pixels = (image[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()
    return replace(sample, image=preview(pixels, None))
