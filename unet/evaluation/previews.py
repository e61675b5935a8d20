"""Truth and predictions, shrunk to one size that is cheap to keep and to draw."""

from dataclasses import replace

from unet.imaging.canvas import load_sample, preview, scale_mask, scale_sample
from unet.structures.boxes import scale_boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Preprocessing, Size
from unet.structures.records import Record, Sample
from unet.structures.tiles import PreparedImage

_LONGEST_SIDE = 768


def legible(record: Record, preprocessing: Preprocessing) -> PreparedImage:
    """A page at the previews' size. A model that is given the text may see it far smaller."""
    size = _LONGEST_SIDE, _LONGEST_SIDE
    larger = replace(preprocessing, canvas=size, fit=size)
    return PreparedImage.of(load_sample(record, larger), (record.height, record.width), None, larger)


def preview_truth(sample: Sample, preprocessing: Preprocessing) -> Sample:
    """From a scaled sample."""
    shown = replace(sample, image=preview(sample.image, preprocessing))
    return scale_sample(shown, _preview_size(*sample.image.shape[:2]))


def preview_prediction(prediction: Prediction, image: PreparedImage) -> Prediction:
    size = _preview_size(*image.grid.size)

    def shrink(scored: ScoredBoxes | None) -> ScoredBoxes | None:
        return None if scored is None else replace(scored, boxes=scale_boxes(scored.boxes, image.size, size))

    mask = None if prediction.mask is None else scale_mask(prediction.mask, size)
    found, given = shrink(prediction.found), shrink(prediction.given)
    return Prediction(prediction.mask_classes, prediction.box_classes, mask, found, given)


def _preview_size(height: int, width: int) -> Size:
    scale = min(_LONGEST_SIDE / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)
