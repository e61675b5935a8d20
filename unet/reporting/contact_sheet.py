"""The pictures of `unet check --out`: labelled samples before and after augmentation, class balance and box sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unet.errors import InputError
from unet.files import atomic_file
from unet.imaging.canvas import load_sample, preview, scale_sample
from unet.loading.augmentation import preview_augmented
from unet.loading.data_plan import DataPlan
from unet.reporting.data_report import class_totals
from unet.reporting.drawing import draw_overlay, grid, side_by_side
from unet.reporting.plots import bar_chart, box_size_plot
from unet.settings import Config
from unet.structures.boxes import NO_BOXES
from unet.structures.records import Dataset, Pixels, Record, Sample

SAMPLES = 12
PAIRS_IN_A_ROW = 2
PANEL_SIDE = 512


def write_pictures(folder: Path, dataset: Dataset, plan: DataPlan, config: Config) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another --out.") from error
    paths = []
    for name, picture in _pictures(dataset, plan, config):
        paths.append(folder / name)
        with atomic_file(paths[-1]) as file:
            Image.fromarray(picture).save(file, "PNG", compress_level=1)
    return paths


def choose_samples(records: Sequence[Record], count: int, seed: int) -> list[Record]:
    """Those that show a class not yet shown come first, and then others at random."""
    shuffled = [records[index] for index in np.random.default_rng(seed).permutation(len(records)).tolist()]
    shown: set[tuple[str, int]] = set()
    chosen: dict[str, Record] = {}
    for record in shuffled:
        if len(chosen) < count and (new := _classes(record) - shown):
            shown |= new
            chosen[record.id] = record
    return list((chosen | {record.id: record for record in shuffled[: 2 * count]}).values())[:count]


def _classes(record: Record) -> set[tuple[str, int]]:
    in_mask = [] if record.mask_pixels is None else np.flatnonzero(record.mask_pixels).tolist()
    in_boxes = (record.boxes or NO_BOXES).labels.tolist()
    return {("mask", label) for label in in_mask} | {("box", label) for label in in_boxes}


def _pictures(dataset: Dataset, plan: DataPlan, config: Config) -> Iterator[tuple[str, Pixels]]:
    records = choose_samples(dataset.splits["train"], SAMPLES, config.experiment.seed)
    pairs = [_pair(record, dataset, plan, config, seed) for seed, record in enumerate(records)]
    yield "contact_sheet.png", grid(pairs, PAIRS_IN_A_ROW)
    if dataset.box_classes:
        yield "box_classes.png", bar_chart(class_totals(dataset, dataset.box_classes, dataset.box_counts), "Boxes")
        corners = [(record.boxes or NO_BOXES).corners for split in dataset.splits.values() for record in split]
        yield "box_sizes.png", box_size_plot(np.concatenate(corners))
    if dataset.mask_classes:
        pixels = class_totals(dataset, dataset.mask_classes, dataset.pixel_counts)
        yield "mask_classes.png", bar_chart(pixels, "Mask pixels")


def _pair(record: Record, dataset: Dataset, plan: DataPlan, config: Config, seed: int) -> Pixels:
    whole = load_sample(record, replace(plan.preprocessing, fit=(PANEL_SIDE, PANEL_SIDE)))
    before = replace(whole, image=preview(whole.image, plan.preprocessing))
    after = preview_augmented(record, plan, config, seed)
    return side_by_side([_panel(before, dataset), _panel(after, dataset)], [record.image.name, "augmented"])


def _panel(sample: Sample, dataset: Dataset) -> Pixels:
    height, width = sample.image.shape[:2]
    scale = PANEL_SIDE / max(height, width)
    sample = scale_sample(sample, (max(1, round(height * scale)), max(1, round(width * scale))))
    return draw_overlay(
        sample.image,
        mask=sample.mask,
        mask_classes=dataset.mask_classes,
        boxes=sample.boxes,
        box_classes=dataset.box_classes,
        keep_size=False,
    )
