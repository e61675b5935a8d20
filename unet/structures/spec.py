"""All that is needed, besides weights, to rebuild a model and use it. Stored in checkpoints as plain data."""

from dataclasses import dataclass

from unet.structures.preprocessing import Preprocessing
from unet.structures.records import TextUnit


@dataclass(frozen=True)
class ModelSpec:
    encoder: str
    output_stride: int
    preprocessing: Preprocessing
    mask_classes: tuple[str, ...]  # empty: no mask head
    box_classes: tuple[str, ...]  # empty: no classifier
    category_ids: tuple[int, ...]
    finds_boxes: bool
    reads_text: bool
    text_unit: TextUnit = "entities"
    max_detections: int = 100
    meaning_width: int = 0  # of the text encoder; 0 without one
