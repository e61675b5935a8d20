"""Turning a `Page` into pixels, at any scale. An item's box in the result is `item.box.scaled(scale)`."""

import cv2
import numpy as np
from PIL import Image, ImageDraw

from unet.data.demo.lettering import text_extent, text_ink
from unet.data.demo.page import MASK_CLASSES, Page, Rect, Shape, Stamp

_STAMP_ZOOM = 2  # Pillow draws outlines without smoothing


def render_image(page: Page, scale: float = 1.0) -> Image.Image:
    image = Image.new("RGB", _size(page, scale), "white")
    for shape in page.shapes:
        _draw_shape(image, shape, scale)
    for item in page.items:
        box = item.box.scaled(scale)
        image.paste(item.colour, box, text_ink(item.text, item.size, item.weight, box.width, box.height))
    if page.stamp:
        _press(image, page.stamp.colour, _stamp_ink(page.stamp, scale), page.stamp, scale)
    return _scanned(image, page.scan_seed)


def render_mask(page: Page, scale: float = 1.0) -> Image.Image:
    """Each pixel's index in MASK_CLASSES."""
    mask = Image.new("L", _size(page, scale))
    for region in page.regions:
        mask.paste(MASK_CLASSES.index(region.label), region.box.scaled(scale))
    if page.stamp:
        _press(mask, MASK_CLASSES.index("stamp"), _stamp_frame(page.stamp, scale, "1", fill=1), page.stamp, scale)
    return mask


def _size(page: Page, scale: float) -> tuple[int, int]:
    return round(page.width * scale), round(page.height * scale)


def _draw_shape(image: Image.Image, shape: Shape, scale: float) -> None:
    box = shape.box.scaled(scale)
    if shape.kind == "rectangle":
        image.paste(shape.colour, box)
    elif shape.kind == "ellipse":
        ImageDraw.Draw(image).ellipse(box, shape.colour)
    else:
        base = box.bottom - box.height // 6
        corners = [(box.left, base), ((box.left + box.right) // 2, box.top), (box.right, base)]
        ImageDraw.Draw(image).polygon(corners, shape.colour)


def _stamp_frame(stamp: Stamp, scale: float, mode: str, fill: int) -> Image.Image:
    box = stamp.box.scaled(scale)
    frame, edges = Image.new(mode, (box.width, box.height)), (0, 0, box.width - 1, box.height - 1)
    if stamp.oval:
        ImageDraw.Draw(frame).ellipse(edges, fill, 190, round(3 * scale))
    else:
        ImageDraw.Draw(frame).rounded_rectangle(edges, round(6 * scale), fill, 190, round(3 * scale))
    return frame


def _stamp_ink(stamp: Stamp, scale: float) -> Image.Image:
    zoom, size = scale * _STAMP_ZOOM, 20
    ink = _stamp_frame(stamp, zoom, "L", fill=0)
    width, height = text_extent(stamp.text, size)
    word = Rect(0, 0, min(width, stamp.box.width - 30), height).scaled(zoom)
    corner = (ink.width - word.width) // 2, (ink.height - word.height) // 2
    ink.paste(190, corner, text_ink(stamp.text, size, 0.03, word.width, word.height))
    return ink.reduce(_STAMP_ZOOM)


def _press(image: Image.Image, colour: int | tuple[int, ...], ink: Image.Image, stamp: Stamp, scale: float) -> None:
    box, turned = stamp.box.scaled(scale), ink.rotate(stamp.degrees, Image.Resampling.BILINEAR, expand=True)
    corner = (box.left + box.right - turned.width) // 2, (box.top + box.bottom - turned.height) // 2
    image.paste(colour, corner, turned)


def _scanned(image: Image.Image, seed: int) -> Image.Image:
    """Off-white paper, uneven light and grain."""
    random = np.random.default_rng(seed)
    light = random.integers(241, 252, (3, 3, 1)) - random.integers(0, (2, 3, 7))
    paper = cv2.resize(light.astype(np.uint8), image.size)
    grain = random.integers(0, random.integers(4, 9), (image.height, image.width), np.uint8)
    lit = cv2.multiply(np.asarray(image), paper, scale=1 / 255)
    return Image.fromarray(cv2.add(lit, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB)))
