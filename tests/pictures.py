"""Pictures that look like photos and forms, their copies, and COCO sets of them."""

import io

import cv2
import numpy as np
from PIL import Image

from tests import dataset_writers as w


def photo(seed, size=(96, 64)):
    coarse = np.random.default_rng(seed).integers(30, 200, (16, 24, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def form(template, filling):
    """Eight printed rows, of which three are filled in."""
    page = np.full((400, 300), 250, np.uint8)
    printed, written = np.random.default_rng(template), np.random.default_rng([template, filling])
    for row in range(8):
        left, line = int(printed.integers(10, 50)), 40 + 45 * row
        cv2.rectangle(page, (left, line - 22), (285, line + 10), 60)
        cv2.putText(page, "".join(printed.choice(list("abcdekmnop"), 7)), (left + 5, line), 0, 0.5, 0)
        if row < 3:
            cv2.putText(page, str(written.integers(10**5, 10**6)), (170, line), 0, 0.5, 0)
    return page


def as_jpeg(pixels, quality=75):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


def exposed(pixels, gain):
    return np.clip(pixels * gain, 0, 255).astype(np.uint8)


def write_set(folder, pictures, label="cat", file="annotations.json"):
    """`pictures` by file name, each with one box. None stands for a file that is already there."""
    for name, pixels in pictures.items():
        if pixels is not None:
            w.write_image(folder / name, pixels)
    images = [{"id": index, "file_name": name} for index, name in enumerate(pictures)]
    boxes = [{"image_id": index, "category_id": 1, "bbox": [9, 9, 30, 30]} for index in range(len(images))]
    w.write(folder / file, {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": label}]})
    return folder


def photos(seeds, prefix="p"):
    return {f"{prefix}{seed}.png": photo(seed) for seed in seeds}
