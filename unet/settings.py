"""Every setting, as torch-free dataclasses. None means: planned from the data and the device.

The annotations are the rules: `unet.config` checks what the user binds against them. docs/settings.md explains each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

LEAST_SIDE = 64

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=LEAST_SIDE, le=8192)]
WeightConstant = Annotated[float, Field(gt=1, allow_inf_nan=False)]


@dataclass(frozen=True)
class Experiment:
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    device: str | None = None
    init_from: str | None = None
    teacher: Annotated[str, Field(min_length=1)] | None = None


@dataclass(frozen=True)
class Data:
    path: str | list[str] | None = None
    valid_path: str | None = None
    test_path: str | None = None
    unlabelled_path: str | list[str] | None = None
    images_dir: str | None = None
    masks_dir: str | None = None
    class_file: str | None = None
    pairs: tuple[str, str] | None = None
    class_map: dict[str, str | None] | None = None
    alpha: Literal["transparency", "channel"] | None = None
    format: Literal["coco", "voc", "yolo", "labelme", "cvat", "label-studio", "funsd", "masks", "values"] | None = None
    reader: Callable[..., Any] | None = None
    split_names: dict[str, Literal["train", "valid", "test"] | None] | None = None
    group_by: str | None = None
    missing_labels: Literal["empty", "unlabelled"] | None = None
    labels_follow_exif: bool | None = None
    crowds_are_objects: bool | None = None
    yolo_rows: Literal["boxes", "polygons", "degrees", "radians"] | None = None
    voc_origin: Literal[0, 1] | None = None
    annotation: Literal["latest", "first"] | None = None
    corrections: Literal["outlines", "masks"] | None = None
    skip_bad_samples: bool = False
    masks_hold: Literal["classes", "objects", "foreground"] | None = None
    zero_class: str | None = None
    valid_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    ocr: Annotated[str, Field(min_length=1)] | None = None
    ocr_language: str = "eng"
    ocr_psm: Literal[3, 4, 6, 11] = 11
    straighten: bool = True
    masks_from_boxes: bool = False
    ignore_value: int | None = None
    image_size: Side | tuple[Side, Side] | None = None
    batch_size: Count | None = None
    workers: Whole | None = None
    crops: bool | None = None
    crop_scale: Annotated[float, Field(gt=0, le=4)] | None = None
    intensity_range: tuple[NonNegative, Positive] | None = None
    detail_gain: NonNegative | None = None
    cache_gigabytes: NonNegative = 4.0
    cache_dir: str | None = None


@dataclass(frozen=True)
class Augmentation:
    scale: Fraction | None = None
    shift: Fraction | None = None
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    mirror: Literal["none", "horizontal", "both"] | None = None
    colour: Fraction = 0.3
    splice: Annotated[float, Field(ge=0, le=1)] | None = None
    transforms: Sequence[Any] = ()


@dataclass(frozen=True)
class UNet:
    encoder: str | None = None
    pretrained: bool | str | None = None
    foundation: bool | Annotated[str, Field(min_length=1)] | None = None
    foundation_weights: str | None = None
    text_encoder: Annotated[str, Field(min_length=1)] | None = None
    fine_tune_text: bool = False
    output_stride: Literal[1, 2, 4] = 4
    dropout: Annotated[float, Field(ge=0, lt=0.5)] | None = None
    max_detections: Annotated[int, Field(ge=1, le=5000)] | None = None


@dataclass(frozen=True)
class Criterion:
    box_weight: NonNegative = 1.0
    segmentation_weight: NonNegative = 1.0
    detection_weight: NonNegative = 1.0
    instance_weight: NonNegative = 1.0
    link_weight: NonNegative = 1.0
    box_class_constant: WeightConstant = 1.04
    mask_class_constant: WeightConstant = 1.04
    mask_sample_stride: Literal[1, 3, 5] | None = None
    box_loss: Callable[..., Any] | None = None
    segmentation_loss: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Fields:
    types: dict[str, str] | None = None
    rows: dict[str, list[str]] | None = None


@dataclass(frozen=True)
class Optimizer:
    name: Literal["adamw", "adam", "sgd"] = "adamw"
    factory: Callable[..., Any] | None = None
    learning_rate: Positive | None = None
    encoder_learning_rate: Positive | None = None
    text_learning_rate: Positive = 1e-4
    freeze_encoder: bool | Whole = False
    weight_decay: NonNegative | None = None
    momentum: Fraction = 0.9
    schedule: Literal["cosine", "step"] = "cosine"
    warmup_fraction: Fraction = 0.05
    decay_every: Count = 30
    decay_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    clip_norm: NonNegative = 10.0
    accumulate: Count = 1


@dataclass(frozen=True)
class Precision:
    opt_level: Literal["O0", "O1", "O2", "O3"] = "O1"
    dtype: Literal["float16", "bfloat16"] | None = None
    keep_batchnorm_fp32: bool | None = None
    master_weights: bool | None = None
    loss_scale: Literal["dynamic"] | Positive | None = None


@dataclass(frozen=True)
class Trainer:
    epochs: Count | None = None
    rounds: Annotated[int, Field(ge=1, le=10)] = 2  # with unlabelled images
    validate_every: Count | None = None
    patience: Count | None = None
    monitor: str = "score"  # or 'loss', or a task's metric
    save_every_seconds: NonNegative = 30.0
    average_decay: Fraction = 0.998
    cuda_graph: bool = True
    compile: bool | None = None
    recover: bool = True


@dataclass(frozen=True)
class Sweep:
    """For `unet sweep` alone, so no part of a run's `Config`. docs/sweeps.md explains each."""

    space: dict[str, Any] = field(default_factory=dict)
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    seed: Whole = 0
    trials: Count | None = None
    hours: Positive | None = None
    trial_hours: Positive | None = None
    prune: bool | None = None
    prune_from: Fraction = 0.3
    prune_after_trials: Count = 4
    trials_per_device: Annotated[int, Field(ge=1, le=64)] | None = None
    keep_checkpoints: Count | None = None
    study: Annotated[str, Field(min_length=1, max_length=200)] = "sweep"
    storage: str | None = field(default=None, repr=False)  # may hold a password


@dataclass(frozen=True)
class Config:
    """All the settings of one run."""

    experiment: Experiment = field(default_factory=Experiment)
    data: Data = field(default_factory=Data)
    augmentation: Augmentation = field(default_factory=Augmentation)
    unet: UNet = field(default_factory=UNet)
    criterion: Criterion = field(default_factory=Criterion)
    fields: Fields = field(default_factory=Fields)
    optimizer: Optimizer = field(default_factory=Optimizer)
    precision: Precision = field(default_factory=Precision)
    trainer: Trainer = field(default_factory=Trainer)
    # Gin text for what values cannot express: imports, references to the user's code and their parameters.
    references: str = ""


SECTIONS: dict[str, Any] = {each.name: each.type for each in fields(Config) if is_dataclass(each.type)}
SETTING_NAMES = [f"{owner.__name__}.{each.name}" for owner in (*SECTIONS.values(), Sweep) for each in fields(owner)]
