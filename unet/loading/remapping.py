"""Takes objects' masks through the user's own transforms, which no matrix describes."""

import numpy as np
from numpy.typing import NDArray

from unet.structures.boxes import TO_ORIGINAL, Boxes
from unet.structures.object_masks import ObjectMask, masks_of, to_window, with_masks
from unet.structures.preprocessing import Size

_MARGIN = 2  # pixels around a box, which is only as exact as the transform's rule for boxes


def remap_masks(boxes: Boxes, origins: NDArray[np.int32], canvas: Size) -> Boxes:
    """`origins` has, for each pixel of the result, the index of its pixel on the canvas, or a negative number."""
    size, remapped = (origins.shape[0], origins.shape[1]), []
    windows = (boxes.corners + np.array([-_MARGIN, -_MARGIN, _MARGIN + 1, _MARGIN + 1])).clip(0).astype(int).tolist()
    for mask, back, (left, top, right, bottom) in zip(masks_of(boxes), boxes.extras[TO_ORIGINAL], windows, strict=True):
        if mask is not None:
            source = origins[top:bottom, left:right]
            rows, columns = np.divmod(source, canvas[1])
            centres = np.stack([columns + 0.5, rows + 0.5, np.ones_like(rows)], -1)
            x, y, _ = np.moveaxis(np.floor(centres @ to_window(mask, back).T).astype(int) + 1, -1, 0)
            padded = np.pad(mask.pixels(), 1)
            inside = padded[y.clip(0, mask.shape[0] + 1), x.clip(0, mask.shape[1] + 1)] & (source >= 0)
            mask = ObjectMask.of(inside, left, top, size)
        remapped.append(mask)
    return with_masks(boxes, remapped)
