"""Chooses what the user left open: sizes, crops, the batch, intensities and the strength of augmentation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unet.errors import InputError
from unet.loading.label_statistics import LabelSize, intensities, label_size, scene_variety
from unet.loading.order import MAX_BUNDLE_STEPS, unlabelled_per_epoch
from unet.settings import LEAST_SIDE, Augmentation, Config, Data
from unet.structures.boxes import MAX_BOXES_PER_IMAGE
from unet.structures.preprocessing import CANVAS_MULTIPLE, Preprocessing, canvas_for, round_up
from unet.structures.records import Dataset, Record


@dataclass(frozen=True)
class SizeRule:
    """What a kind of device can afford. All are lengths in pixels."""

    usual: int  # an image's longest side
    largest: int
    page: int  # the least for pages, whose print is finer than their boxes
    crop: int
    wanted_label: float  # the narrow side of small labels
    least_label: float  # below this, shrinking has destroyed them


GPU_RULE = SizeRule(usual=512, largest=1024, page=1024, crop=512, wanted_label=12, least_label=6)
CPU_RULE = SizeRule(usual=384, largest=640, page=384, crop=256, wanted_label=4, least_label=3)
CROP_LABEL = 24  # crops are shrunk only while small labels keep this size
VARIED = 0.1  # photos of scenes have 0.15 to 0.2, and micrographs and fixed cameras 0.03 to 0.08
CROWD = 100  # objects in an image
SHARED_ROWS_BATCH = 8  # from here on, a batch stays varied enough with two crops from each of its images
PHOTO_STRENGTH = Augmentation(scale=0.5, shift=0.1, splice=0.0)
PAGE_STRENGTH = Augmentation(scale=0.3, shift=0.1, splice=0.4)
CROP_STRENGTH = Augmentation(scale=0.2, shift=0.0, splice=0.0)


@dataclass(frozen=True)
class DataPlan:
    preprocessing: Preprocessing
    batch_size: int
    augmentation: Augmentation
    samples_per_epoch: int
    max_boxes: int  # in a training sample
    max_detections: int
    reads_text: bool
    crops_per_visit: int = 1  # how many samples are cut from an image once it is decoded
    shows_scenes: bool = False  # photos of the world, which have a top and a bottom, and not one kind of view

    def describe(self) -> list[str]:
        shape, moves = self.preprocessing, self.augmentation
        canvas = "{} x {}".format(*shape.canvas)
        if shape.fit is None:
            size = f"Crops of {canvas} (height x width) at scale {shape.tile_scale:g}; validation on overlapping tiles"
        else:
            size = "Images scaled to fit {} x {} (height x width), on a canvas of {}".format(*shape.fit, canvas)
        pixels = "Pixels: {} x {} bits, range {:g} to {:g}".format(shape.channels, shape.bits, *shape.intensity_range)
        extras = "".join(f", {type(transform).__name__}" for transform in moves.transforms)
        return [
            size,
            pixels + (f", detail gain {shape.detail_gain:g}" if shape.detail_gain else ""),
            f"Batch of {self.batch_size}, {self.samples_per_epoch} samples an epoch",
            f"Boxes: up to {self.max_boxes} a sample, {'with' if self.reads_text else 'without'} text; "
            f"at most {self.max_detections} detections an image",
            f"Augmentation: scale {moves.scale:g}, shift {moves.shift:g}, rotate {moves.rotate:g}, "
            f"mirror {moves.mirror}, colour {moves.colour:g}, splice {moves.splice:g}{extras}",
        ]

    def resolved_data(self, settings: Data) -> Data:
        """Settings that give this plan again, on any device."""
        shape = self.preprocessing
        return replace(
            settings,
            image_size=settings.image_size or (shape.fit or shape.canvas)[0],
            batch_size=self.batch_size,
            crops=shape.tiled,
            crop_scale=shape.tile_scale if shape.tiled else None,
            intensity_range=shape.intensity_range,
            detail_gain=shape.detail_gain,
        )


def plan_data(dataset: Dataset, config: Config, accelerated: bool, scenes: bool | None = None) -> DataPlan:
    """Looks at the training split only. `scenes` is `shows_scenes`, if another plan has measured that."""
    records = sorted(dataset.splits.get("train", ()), key=lambda record: record.id)
    if not records:
        raise InputError("The dataset has no training images. Point --data at a dataset with a training split.")
    has_text = dataset.has_text("train")
    geometry = _plan_geometry(records, config, GPU_RULE if accelerated else CPU_RULE, has_text)
    preprocessing = _plan_pixels(records, config.data, geometry)
    is_asked = config.augmentation.mirror is None or config.unet.foundation is None  # measuring it decodes images
    may_show_scenes = is_asked and not (has_text or preprocessing.tiled)
    shows_scenes = may_show_scenes and (scene_variety(records, preprocessing) >= VARIED if scenes is None else scenes)
    augmentation = _plan_augmentation(config.augmentation, preprocessing.tiled, has_text, shows_scenes)
    batch_size = config.data.batch_size or _batch_size(preprocessing, accelerated)
    crops_per_visit = _crops_per_visit(records, preprocessing, batch_size)
    samples = len(records) * crops_per_visit
    fullest = max(len(record.boxes or ()) for record in records)
    roomy = min(MAX_BOXES_PER_IMAGE, max(100, round_up(1.5 * fullest, 50)))
    return DataPlan(
        preprocessing,
        batch_size=config.data.batch_size or min(samples, batch_size),
        augmentation=augmentation,
        samples_per_epoch=samples,
        max_boxes=_fullest_sample(records, preprocessing, augmentation),
        max_detections=config.unet.max_detections or roomy,
        reads_text=has_text and config.criterion.box_weight > 0,
        crops_per_visit=crops_per_visit,
        shows_scenes=shows_scenes,
    )


def with_unlabelled(plan: DataPlan, labelled: int, records: Sequence[Record]) -> DataPlan:
    """All that shapes the model stays as the labelled images decided."""
    return replace(
        plan,
        samples_per_epoch=plan.samples_per_epoch + unlabelled_per_epoch(labelled, len(records)) * plan.crops_per_visit,
        max_boxes=max(plan.max_boxes, _fullest_sample(records, plan.preprocessing, plan.augmentation)),
    )


def _plan_geometry(records: Sequence[Record], config: Config, rule: SizeRule, has_text: bool) -> Preprocessing:
    settings = config.data
    if settings.crops is False and settings.crop_scale is not None:
        raise InputError("Data.crop_scale has no effect with Data.crops = False. Remove one of the two.")
    crops = True if settings.crop_scale is not None else settings.crops
    size = _as_pair(settings.image_size)
    if size and not crops:
        return _whole(records, size, exact=not isinstance(settings.image_size, int))
    if size and settings.crop_scale:
        return Preprocessing(canvas_for(*size), None, settings.crop_scale)
    # A page's masks follow its boxes, apart from ruled lines, which are no reason to enlarge it.
    masks = config.criterion.segmentation_weight > 0 and not has_text
    boxes = config.criterion.box_weight + config.criterion.detection_weight > 0
    label = label_size(records, boxes=boxes, masks=masks)
    native = float(np.percentile([max(record.height, record.width) for record in records], 75, method="higher"))
    if crops is None:
        crops = not has_text and (_destroyed_by_shrinking(label, native, rule) or _crowded(records, native, rule))
    if not crops:
        side = _longest_side(label, native, rule, has_text)
        return _whole(records, (side, side), exact=False)
    scale = settings.crop_scale or _crop_scale(label)
    side = _crop_side(records, scale, rule)
    return Preprocessing(canvas_for(*(size or (side, side))), None, scale)


def _as_pair(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    return None if size is None else (size, size) if isinstance(size, int) else (size[0], size[1])


def _whole(records: Sequence[Record], fit: tuple[int, int], exact: bool) -> Preprocessing:
    geometry = Preprocessing(canvas_for(*fit), fit)
    if exact:
        return geometry
    sizes = [geometry.scaled_size(*size) for size in {(record.height, record.width) for record in records}]
    return replace(geometry, canvas=canvas_for(*np.max(sizes, axis=0)))


def _longest_side(label: LabelSize | None, native: float, rule: SizeRule, has_text: bool) -> int:
    needed = round_up(rule.wanted_label / label.share, CANVAS_MULTIPLE) if label else 0
    affordable = min(max(needed, rule.page if has_text else rule.usual), rule.largest)
    useful = max(native, min(needed, 2 * native))  # only labels that are thin to begin with gain from enlarging
    return int(max(min(affordable, useful), LEAST_SIDE))


def _destroyed_by_shrinking(label: LabelSize | None, native: float, rule: SizeRule) -> bool:
    return label is not None and native > 1.5 * rule.largest and label.share * rule.largest < rule.least_label


def _crowded(records: Sequence[Record], native: float, rule: SizeRule) -> bool:
    """Large images full of objects: a crop still holds many of them, and the smallest keep their pixels."""
    return native >= 2 * rule.usual and bool(np.median([len(record.boxes or ()) for record in records]) >= CROWD)


def _crop_scale(label: LabelSize | None) -> float:
    """The reciprocal of a whole number, for which shrinking is fastest and sharpest."""
    return 1 / max(1, int(label.pixels // CROP_LABEL)) if label else 1.0


def _crop_side(records: Sequence[Record], scale: float, rule: SizeRule) -> int:
    """Doubled for large boxes, which the model only learns from crops that hold them."""
    sides = [(record.boxes.corners[:, 2:] - record.boxes.corners[:, :2]) for record in records if record.boxes]
    large = scale * np.percentile(np.concatenate(sides).max(axis=1), 95) if sides else 0
    return rule.crop if large <= rule.crop / 2 else 2 * rule.crop


def _plan_pixels(records: Sequence[Record], settings: Data, geometry: Preprocessing) -> Preprocessing:
    channels, bits = max(record.channels for record in records), max(record.bits for record in records)
    pixels = replace(geometry, channels=channels, bits=bits)
    span, gain = settings.intensity_range, settings.detail_gain
    if span and not 0 <= span[0] < span[1] < 2**bits:
        raise InputError(
            f"Data.intensity_range is {span}, but it must be (low, high) with 0 <= low < high <= {2**bits - 1}, "
            f"as the training images have {bits} bits."
        )
    if bits > 8 and (span is None or gain is None):
        measured, deviation = intensities(records, pixels)
        span = span or measured
        gain = float(f"{(span[1] - span[0]) / (4 * deviation):.3g}") if gain is None else gain
    low, high = span or pixels.intensity_range
    return replace(pixels, intensity_range=(float(low), float(high)), detail_gain=float(gain or 0))


def _plan_augmentation(settings: Augmentation, crops: bool, has_text: bool, shows_scenes: bool) -> Augmentation:
    if crops and settings.splice:
        raise InputError(
            "Augmentation.splice joins whole images, but this run uses crops. Remove it, or set Data.crops = False."
        )
    if has_text and settings.mirror not in (None, "none"):
        raise InputError("Augmentation.mirror is set, but the boxes have text, which is never mirrored. Remove it.")
    usual = CROP_STRENGTH if crops else PAGE_STRENGTH if has_text else PHOTO_STRENGTH
    return replace(
        settings,
        scale=usual.scale if settings.scale is None else settings.scale,
        shift=usual.shift if settings.shift is None else settings.shift,
        mirror=settings.mirror or ("none" if has_text else "horizontal" if shows_scenes else "both"),
        splice=usual.splice if settings.splice is None else settings.splice,
    )


def _batch_size(preprocessing: Preprocessing, accelerated: bool) -> int:
    pixels = math.prod(preprocessing.canvas)
    if not accelerated or pixels > 1280**2:
        return 2
    return 8 if pixels <= 640**2 else 4


def _crops_per_visit(records: Sequence[Record], preprocessing: Preprocessing, batch_size: int) -> int:
    """A power of two, and no more than it takes to cover a typical image."""
    if not preprocessing.tiled:
        return 1
    area = np.median([record.height * record.width for record in records]) * preprocessing.tile_scale**2
    tiles = max(1.0, area / math.prod(preprocessing.canvas))
    rows = 2 if batch_size >= SHARED_ROWS_BATCH else 1
    return min(rows * MAX_BUNDLE_STEPS, 2 ** int(math.log2(tiles)))


def _fullest_sample(records: Sequence[Record], preprocessing: Preprocessing, augmentation: Augmentation) -> int:
    if preprocessing.tiled:
        return _fullest_crop(records, preprocessing, augmentation)
    return max(len(record.boxes or ()) for record in records)


def _fullest_crop(records: Sequence[Record], preprocessing: Preprocessing, augmentation: Augmentation) -> int:
    """The most box centres in any 3 x 3 block of cells half a crop wide. Every upright crop lies within one block."""
    cell = np.array(preprocessing.canvas[::-1]) / preprocessing.tile_scale / (1 - (augmentation.scale or 0)) / 2
    blocks = np.array([x + y * 2**32 for x in range(3) for y in range(3)])
    fullest = 0
    for record in records:
        if record.boxes is not None and len(record.boxes) > fullest:
            centres = (record.boxes.corners[:, :2] + record.boxes.corners[:, 2:]) / 2
            cells = (centres // cell).astype(np.int64) @ (1, 2**32)
            fullest = max(fullest, int(np.unique(cells[:, None] + blocks, return_counts=True)[1].max()))
    return fullest
