"""All that is needed, besides weights, to rebuild a model and use it. Stored in checkpoints as plain data."""

from dataclasses import dataclass

from unet.structures.preprocessing import Preprocessing
from unet.structures.records import TextUnit


@dataclass(frozen=True)
class ModelSpec:
    encoder: str
    output_stride: int
    preprocessing: Preprocessing
    heads: tuple[str, ...] = ()  # the names of its tasks
    mask_classes: tuple[str, ...] = ()  # empty unless it predicts them
    box_classes: tuple[str, ...] = ()  # likewise
    category_ids: tuple[int, ...] = ()
    reads_text: bool = False
    text_unit: TextUnit = "entities"
    max_detections: int = 100
    text_encoder_width: int = 0  # 0 without a text encoder
