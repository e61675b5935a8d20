"""All that is needed, besides weights, to rebuild a model and use it. Stored in checkpoints as plain data."""

from dataclasses import dataclass, field

from unet.structures.habits import Habits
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
    foundation: str = ""  # a timm name; empty without frozen features
    trained_mirrored: bool = False
    tokens_per_box: int = 0  # on average, for a text encoder that reads whole pages; else 0
    partial_labels: bool = False  # some training boxes had more than one possible class
    link_kinds: tuple[str, ...] = ()  # which of 'fields', 'pairs' and 'rows' it has learnt
    field_types: dict[str, str] = field(default_factory=dict)  # these two are the settings of `Fields`
    field_rows: dict[str, list[str]] = field(default_factory=dict)
    field_habits: Habits = field(default_factory=Habits)
