"""Outlined objects of one image, shrunk and pasted into another, so that rare small ones are seen often."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.imaging.canvas import resample
from unet.structures.boxes import TO_ORIGINAL, Boxes, box_iou
from unet.structures.object_masks import MASKS, has_mask, to_window
from unet.structures.records import IGNORE, Sample

MOST_PASTED = 3
_LEAST_ZOOM, _LEAST_SIDE = 0.3, 4  # the side is in pixels
_DRIFT = 0.1  # of the image: an object stays about where such objects occur
_MARGIN = 3  # pixels around an object, which tell how bright its surroundings are


def paste(source: Sample, target: Sample, rng: np.random.Generator) -> Sample:
    """An object that would touch another, or the image's edge, is left out."""
    if target.boxes is None or source.boxes is None:
        return target
    target = replace(target, image=target.image.copy(), mask=None if target.mask is None else target.mask.copy())
    outlined = np.flatnonzero(has_mask(source.boxes))
    for row in rng.choice(outlined, rng.integers(MOST_PASTED) + 1) if len(outlined) else ():
        target = _with_object(source, source.boxes.select(np.array([row])), target, rng)
    return target


def _with_object(source: Sample, box: Boxes, target: Sample, rng: np.random.Generator) -> Sample:
    """Draws on the target's pixels and mask."""
    assert target.boxes is not None
    corners, (frame, own_frame) = box.corners[0], (np.array(each.image.shape[1::-1]) for each in (target, source))
    start = np.maximum(np.floor(corners[:2]) - _MARGIN, 0).astype(int)
    size = np.minimum(np.ceil(corners[2:]) + _MARGIN, own_frame).astype(int) - start
    zoom = min(1.0, max(_LEAST_ZOOM ** rng.random(), _LEAST_SIDE / max((corners[2:] - corners[:2]).min(), 1)))
    new_size = np.ceil(size * zoom).astype(int)
    centre = ((start + size / 2) / own_frame + rng.uniform(-_DRIFT, _DRIFT, 2)) * frame
    new_start = np.round(centre - new_size / 2).astype(int)
    place = np.concatenate([new_start, new_start + new_size])
    taken = np.concatenate([target.boxes.corners, target.crowd.corners])
    if (place[:2] < 0).any() or (place[2:] > frame).any() or box_iou(place[None].astype(float), taken).any():
        return target

    old, new = _window(start, size), _window(new_start, new_size)
    inside = _outline(box, start, size)
    cover = cv2.resize(inside.astype(np.float32), new_size.tolist(), interpolation=cv2.INTER_AREA)
    if not (cover >= 0.5).any():
        return target
    patch = resample(lambda part: cv2.resize(part, new_size.tolist(), interpolation=cv2.INTER_AREA), source.image[old])
    _blend(patch, target.image[new], cover)
    if target.mask is not None:
        target.mask[new][cover >= 0.5] = (
            IGNORE if source.mask is None else np.bincount(source.mask[old][inside]).argmax()
        )
    stretch = new_size / size
    offset = new_start - start * stretch
    moved = box.moved(corners * np.tile(stretch, 2) + np.tile(offset, 2))
    return replace(target, boxes=Boxes.concatenate([target.boxes, moved.following(np.c_[np.diag(stretch), offset])]))


def _window(start: NDArray[np.int64], size: NDArray[np.int64]) -> tuple[slice, slice]:
    return slice(start[1], start[1] + size[1]), slice(start[0], start[0] + size[0])


def _outline(box: Boxes, start: NDArray[np.int64], size: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which pixels of that window of the sample are the object's."""
    mask = box.extras[MASKS][0].load()
    from_window = np.array([[1, 0, start[0] + 0.5], [0, 1, start[1] + 0.5], [0, 0, 1]])
    matrix = (to_window(mask, box.extras[TO_ORIGINAL][0]) @ from_window)[:2] - (0, 0, 0.5)
    pixels = np.multiply(mask.pixels(), np.uint8(255), order="C")
    return cv2.warpAffine(pixels, matrix, size.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP) > 127


def _blend(patch: np.ndarray, ground: np.ndarray, cover: np.ndarray) -> None:
    """The object keeps its contrast with its surroundings, and its edge is soft."""
    values, around = patch.astype(np.float32), cover == 0
    if around.any():
        values += ground[around].mean(0) - values[around].mean(0)
    weights = np.maximum(cover, cv2.blur(cover, (3, 3)))[..., None]
    ground[:] = (ground + weights * (values - ground)).round().clip(0, np.iinfo(ground.dtype).max)
