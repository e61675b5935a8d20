"""A model's predictions for one image at several scales, and in a mirror."""

from dataclasses import replace

import numpy as np
import torch

from unet.imaging.canvas import scale_image
from unet.inference.engine import Engine
from unet.inference.runner import Runner
from unet.inference.tiling import TileBatch, batch_tiles, default_batch_size
from unet.structures.batch import MIRRORED
from unet.structures.object_masks import ObjectMask, with_masks
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.records import Pixels, Sample
from unet.structures.tiles import PreparedImage

SCALES = (1.0, 0.75, 1.25)
CROP_SCALES = (1.0, 0.85, 1.15)  # crops are zoomed less in training


def predict_views(runner: Runner, name: str, image: Pixels, threshold: float) -> list[Prediction]:
    """`image` is at the model's scale, and so are all the predictions, none of them mirrored."""
    model, device = runner.model, runner.device
    preprocessing, size = model.spec.preprocessing, (image.shape[0], image.shape[1])
    views = []
    for scale in CROP_SCALES if preprocessing.tiled else SCALES:
        scaled = scale_image(image, (max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))
        for mirrored in (False, True) if model.spec.trained_mirrored else (False,):
            sample = Sample(name, np.ascontiguousarray(scaled[:, ::-1]) if mirrored else scaled)
            views.append(PreparedImage.of(sample, size, None, preprocessing, mirrored))
    batches = batch_tiles(views, model, default_batch_size(preprocessing, device))
    results = Engine(runner, threshold, MaskDetail.CONFIDENCE).results(map(_told_of_mirroring, batches))
    return [_unmirrored(each.prediction(), size[1]) if each.image.source else each.prediction() for each in results]


def _told_of_mirroring(batch: TileBatch) -> TileBatch:
    mirrored = torch.tensor([(tile.image.source, False) for tile in batch.tiles])
    return batch._replace(batch=replace(batch.batch, targets=batch.batch.targets | {MIRRORED: mirrored}))


def _unmirrored(prediction: Prediction, width: int) -> Prediction:
    if prediction.mask is not None and prediction.mask_confidence is not None:
        mask, confidence = prediction.mask[:, ::-1], prediction.mask_confidence[:, ::-1]
        prediction = replace(prediction, mask=mask, mask_confidence=confidence)
    if found := prediction.found:
        boxes = found.boxes.moved(found.boxes.corners[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0))
        if found.masks is not None:
            boxes = with_masks(boxes, [_mirrored(each) for each in found.masks])
        prediction = replace(prediction, found=replace(found, boxes=boxes))
    return prediction


def _mirrored(mask: ObjectMask) -> ObjectMask:
    left = mask.image_size[1] - mask.left - mask.shape[1]
    return ObjectMask.of(mask.pixels()[:, ::-1], left, mask.top, mask.image_size)
