"""Cleaning a predicted mask of doubtful and tiny regions."""

from dataclasses import replace

import cv2
import numpy as np

from unet.structures.prediction import Prediction


def drop_regions(prediction: Prediction, min_confidence: float, min_area: int) -> Prediction:
    """With background wherever a connected region of one class is too small or too unsure on average."""
    if prediction.mask is None or not (min_confidence or min_area):
        return prediction
    mask = prediction.mask.copy()
    for label in (np.flatnonzero(cv2.calcHist([mask], [0], None, [255], [1, 256])) + 1).tolist():
        inside: np.ndarray = prediction.mask == label
        regions: np.ndarray = cv2.connectedComponents(inside.view(np.uint8), connectivity=8)[1][inside] - 1
        areas = np.bincount(regions)
        dropped = areas < min_area
        if min_confidence:
            assert prediction.mask_confidence is not None
            dropped |= np.bincount(regions, prediction.mask_confidence[inside]) < min_confidence * areas
        mask[inside] = np.where(dropped[regions], 0, label)
    return replace(prediction, mask=mask)
