"""The top of one page on the bottom of another, so that a few hundred layouts are harder to learn by heart."""

import numpy as np

from unet.imaging.canvas import paste
from unet.structures.boxes import NO_BOXES, Boxes
from unet.structures.links import apart_from
from unet.structures.records import IGNORE, Sample

_CUTS_TRIED = 12
_LEAST_LEFT = 0.6  # of a cut box's height, for it to be taught as a box


def splice(top: Sample, bottom: Sample, fill: int, rng: np.random.Generator) -> Sample:
    """Both are cut at about the same share of their height, so that labels stay near their places on the page."""
    share = rng.uniform(0.2, 0.8)
    end, start = _quiet_row(top, share, rng), _quiet_row(bottom, share + rng.uniform(-0.1, 0.1), rng)
    return stack_bands(band_of(top, 0, end), band_of(bottom, start, len(bottom.image)), fill)


def band_of(sample: Sample, start: int, end: int) -> Sample:
    """Rows `start` to `end`. Boxes that are mostly cut off join the crowd regions."""

    def cut(boxes: Boxes) -> tuple[Boxes, np.ndarray]:
        corners = boxes.corners.copy()
        corners[:, 1::2] = corners[:, 1::2].clip(start, end)
        after, before = (each[:, 3] - each[:, 1] for each in (corners, boxes.corners))
        return boxes.moved(corners).shifted(0, -start), after / np.maximum(before, 1e-6)

    (boxes, left), (crowd, crowd_left) = cut(sample.boxes or NO_BOXES), cut(sample.crowd)
    return Sample(
        sample.id,
        sample.image[start:end],
        None if sample.mask is None else sample.mask[start:end],
        None if sample.boxes is None else boxes.select(left >= _LEAST_LEFT),
        Boxes.concatenate([crowd.select(crowd_left > 0), boxes.select((left > 0) & (left < _LEAST_LEFT))]),
    )


def stack_bands(top: Sample, bottom: Sample, fill: int) -> Sample:
    seam, width = len(top.image), max(top.image.shape[1], bottom.image.shape[1])
    image = np.empty((seam + len(bottom.image), width, top.image.shape[2]), top.image.dtype)
    mask = None if top.mask is None and bottom.mask is None else np.full(image.shape[:2], IGNORE, np.uint8)
    boxes: list[Boxes] = []
    crowds: list[Boxes] = []
    for band, start in ((top, 0), (bottom, seam)):
        rows = slice(start, start + len(band.image))
        paste(band.image, image[rows], fill)
        if mask is not None and band.mask is not None:
            paste(band.mask, mask[rows], IGNORE)
        # A band without box labels may hold boxes anywhere.
        crowd = Boxes.of([0, 0, width, len(band.image)]) if band.boxes is None else band.crowd
        for joined, own in ((boxes, band.boxes or NO_BOXES), (crowds, crowd)):
            joined.append(own.shifted(0, start))
    boxes[1] = apart_from(boxes[1], boxes[0])
    has_boxes = top.boxes is not None or bottom.boxes is not None
    return Sample(top.id, image, mask, Boxes.concatenate(boxes) if has_boxes else None, Boxes.concatenate(crowds))


def _quiet_row(sample: Sample, share: float, rng: np.random.Generator) -> int:
    """A row near `share` of the height that cuts few boxes."""
    rows = np.ceil((share + rng.uniform(-0.06, 0.06, _CUTS_TRIED)) * len(sample.image))[:, None]
    corners = (sample.boxes or NO_BOXES).corners
    return int(rows[((corners[:, 1] < rows) & (corners[:, 3] > rows)).sum(1).argmin(), 0])
