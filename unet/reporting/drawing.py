"""Masks and boxes drawn over images. Nothing here imports torch or changes its arguments, and threads may share it."""

from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from unet.reporting.captions import WHITE, Picture, line_height, paint, shortened, text_colour_on, text_ink
from unet.reporting.legend import Entry, with_legend
from unet.structures.boxes import NO_BOXES, TO_ORIGINAL, Boxes
from unet.structures.object_masks import masks_of, to_window
from unet.structures.records import IGNORE, Mask

_FIRST_COLOURS = "7f8fa6 e6194b 1fa83c 2f5fe0 f58216 9b27c4 00b4d8 f032d2 c9b400 007f73 8c4a12 ff8fa3 8bdc1f 1a237e"
_PALETTE_SIZE = 256
_MASK_OPACITY = 0.3
_MOST_TAGS = 24
_COVERED = 0.08  # the share of a box that a tag may hide
_GAP = 6
_LEAST_CONTRAST = 24  # of print against its paper


def class_colours(count: int) -> NDArray[np.uint8]:
    """A class's colour depends on its index alone. Colours repeat after 256 classes."""
    return _palette()[np.arange(count) % _PALETTE_SIZE]


@cache
def _palette() -> NDArray[np.uint8]:
    """After the first few, each colour is the one farthest from all before it, and from paper and ink."""
    candidates = np.indices((12, 12, 12)).reshape(3, -1).T * 23
    brightness = candidates @ (0.3, 0.59, 0.11)
    candidates = candidates[(brightness > 45) & (brightness < 205)]
    colours: list[np.ndarray] = list(np.frombuffer(bytes.fromhex(_FIRST_COLOURS), np.uint8).reshape(-1, 3))
    nearest = np.full(len(candidates), np.inf)
    for index in range(_PALETTE_SIZE):
        if index == len(colours):
            colours.append(candidates[nearest.argmax()])
        nearest = np.minimum(nearest, (candidates - colours[index]) ** 2 @ (3, 4, 2))
    return np.array(colours, np.uint8)


def draw_overlay(
    image: Picture,
    *,
    mask: Mask | None = None,
    mask_classes: Sequence[str] = (),
    boxes: Boxes | None = None,
    box_classes: Sequence[str] = (),
    scores: ArrayLike | None = None,
    keep_size: bool = True,
    text_boxes: Boxes | None = None,
) -> Picture:
    """A copy of the image with the mask tinted and the boxes, or their objects' masks, outlined.

    Boxes get tags, with their scores, where there is room. A legend names the other boxes' and the mask's classes.
    It lies inside the bottom edge, or below it without `keep_size`. On a page, which `text_boxes` or the boxes
    show by having text, neither covers any print.
    """
    picture = np.array(image, order="C")
    extent = (picture.shape[0] * picture.shape[1]) ** 0.5
    size, thickness = max(9, round(extent / 60)), max(1, round(extent / 520))
    entries = [] if mask is None else _tint(picture, mask, mask_classes, thickness)
    boxes = NO_BOXES if boxes is None else boxes
    drawn = np.isfinite(boxes.corners).all(axis=1)
    printed = _print(image) if any(boxes.texts) or (text_boxes and any(text_boxes.texts)) else None
    margin = np.array([-1, -1, 1, 1], np.float32) * (0 if printed is None else thickness + 1)  # clear of the letters
    corners, labels = _on_pixels(boxes.corners[drawn] + margin, picture), boxes.labels[drawn]
    colours = _box_colours(labels, box_classes, mask_classes)
    contours = _contours(boxes.select(drawn))
    for (left, top, right, bottom), colour, own in zip(corners.tolist(), colours.tolist(), contours, strict=True):
        if own:
            cv2.polylines(picture, own, True, WHITE, thickness + 2)  # sets it off from its class's tint
            cv2.polylines(picture, own, True, colour, thickness)
        else:
            _outline(picture, left, top, right, bottom, colour, thickness)
    scores = None if scores is None else np.asarray(scores)[drawn]
    untagged = _tag(picture, corners, labels, colours, box_classes, scores, size, printed)
    if box_classes:
        rows = np.flatnonzero(untagged)[np.unique(labels[untagged], return_index=True)[1]]
        entries += [Entry(_name(box_classes, labels[row]), colours[row]) for row in rows]
    if keep_size and printed is not None:
        longer = with_legend(picture, entries, size, keep_size=False)
        if printed[2 * len(picture) - len(longer) :].any():
            return longer
    return with_legend(picture, entries, size, keep_size)


def _colours(labels: int | NDArray[np.int64]) -> NDArray[np.uint8]:
    return _palette()[np.mod(labels, _PALETTE_SIZE)]


def _box_colours(labels: NDArray[np.int64], classes: Sequence[str], mask_classes: Sequence[str]) -> NDArray[np.uint8]:
    """A class that masks also have takes its colour there, and the others take colours that no mask class has."""
    places = {name: place for place, name in enumerate(dict.fromkeys([*mask_classes, *classes]))}
    return _colours(np.array([places.get(_name(classes, label), label) for label in labels.tolist()], np.int64))


def _name(classes: Sequence[str], label: int) -> str:
    return classes[label] if 0 <= label < len(classes) else str(label)


def _tint(picture: Picture, mask: Mask, classes: Sequence[str], thickness: int) -> list[Entry]:
    """Tints each region and draws its rim. Returns the classes shown, largest first."""
    if mask.shape != picture.shape[:2]:
        raise ValueError(f"A mask of {mask.shape} does not fit an image of {picture.shape[:2]}")
    mask = np.ascontiguousarray(mask, np.uint8)
    filled = cv2.inRange(mask, np.array(1), np.array(IGNORE - 1))
    colours = cv2.applyColorMap(mask, _palette()[:, None])
    cv2.copyTo(cv2.addWeighted(picture, 1 - _MASK_OPACITY, colours, _MASK_OPACITY, 0), filled, picture)
    edges = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((2 * thickness + 1,) * 2, np.uint8))
    cv2.copyTo(colours, cv2.bitwise_and(edges, filled), picture)
    areas = cv2.calcHist([mask], [0], None, [IGNORE], [0, IGNORE]).ravel()
    shown = [label for label in np.argsort(-areas, kind="stable").tolist() if label and areas[label]]
    return [Entry(_name(classes, label), _colours(label), filled=True) for label in shown] if classes else []


def _contours(boxes: Boxes) -> Iterator[list[NDArray[np.int32]]]:
    """The lines around each box's object, where the boxes now lie; none for a box without a mask."""
    for row, mask in enumerate(masks_of(boxes)):
        if mask is None or not mask.area:
            yield []
            continue
        matrix = np.linalg.inv(to_window(mask, boxes.extras[TO_ORIGINAL][row]))[:2]
        lines = cv2.findContours(mask.pixels().astype(np.uint8, order="C"), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        yield [cv2.transform(np.add(line, 0.5), matrix).astype(np.int32) for line in lines]


def _on_pixels(corners: NDArray[np.float32], picture: Picture) -> NDArray[np.int32]:
    """Whole pixels inside the picture, at least one each way."""
    limit = np.array(picture.shape[1::-1])
    start = np.clip(corners[:, :2].round(), 0, limit - 1)
    return np.hstack([start, np.clip(corners[:, 2:].round(), start + 1, limit)]).astype(np.int32)


def _outline(picture: Picture, left: int, top: int, right: int, bottom: int, colour: list[int], thickness: int) -> None:
    if min(right - left, bottom - top) > 24 * thickness:
        thickness *= 2
    for out in range(-(thickness // 3), thickness - thickness // 3):  # mostly outwards, to leave the content visible
        cv2.rectangle(picture, (left - out, top - out), (right - 1 + out, bottom - 1 + out), colour)


def _tag(
    picture: Picture,
    corners: NDArray[np.int32],
    labels: NDArray[np.int64],
    colours: NDArray[np.uint8],
    classes: Sequence[str],
    scores: NDArray[np.float32] | None,
    size: int,
    printed: Mask | None,
) -> NDArray[np.bool_]:
    """Tags the boxes that have room. Returns which boxes have none."""
    untagged, margin = np.ones(len(labels), bool), size // 4
    # What a tag must keep clear of, and how many of the pixels of each it may cover.
    obstacles = [(*each, _COVERED * (each[2] - each[0]) * (each[3] - each[1])) for each in corners.tolist()]
    for row in _worth_tagging(labels) if classes or scores is not None else ():
        # Names and scores come again far more often than their pairs, so each has its own ink.
        words = [shortened(_name(classes, labels[row]))] if classes else []
        inks = [text_ink(word, size) for word in words + ([] if scores is None else [f"{scores[row]:.2f}"])]
        ink = (
            np.concatenate([inks[0], np.zeros((len(inks[0]), size // 3), np.uint8), inks[1]], 1)
            if inks[1:]
            else inks[0]
        )
        place = _room_for_tag(picture, obstacles[row][:4], obstacles, ink.shape[1] + 2 * margin, len(ink), printed)
        if place is not None:
            left, top, right, bottom = place
            picture[top:bottom, left:right] = colours[row]
            paint(picture, ink, left + margin, top, text_colour_on(colours[row]))
            obstacles.append((*place, 0))
            untagged[row] = False
    return untagged


def _worth_tagging(labels: NDArray[np.int64]) -> list[int]:
    """Every row of a few boxes. Of many, those of rare classes: the legend serves the common ones."""
    if len(labels) <= _MOST_TAGS:
        return list(range(len(labels)))
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.flatnonzero(counts[classes] <= 2)[:_MOST_TAGS].tolist()


def _room_for_tag(
    picture: Picture,
    box: Sequence[int],
    obstacles: Sequence[Sequence[float]],
    width: int,
    height: int,
    printed: Mask | None,
) -> tuple[int, int, int, int] | None:
    """A place that touches the box, and covers no tag, no print and little of any box."""
    if width * height > picture.shape[0] * picture.shape[1] / 12:
        return None
    left, top, right, bottom = box
    x = max(0, min(left, picture.shape[1] - width))
    for x0, y0 in (x, top - height), (x, top), (right, top), (left - width, top), (x, bottom):
        x1, y1 = x0 + width, y0 + height
        if min(x0, y0) < 0 or x1 > picture.shape[1] or y1 > picture.shape[0]:
            continue
        is_blocked = any(
            a < x1 and b < y1 and c > x0 and d > y0 and (min(c, x1) - max(a, x0)) * (min(d, y1) - max(b, y0)) > most
            for a, b, c, d, most in obstacles
        )
        if not is_blocked and (printed is None or not printed[y0:y1, x0:x1].any()):
            return x0, y0, x1, y1
    return None


def _print(image: Picture) -> Mask:
    """Where a page has strokes, dark on light or light on dark, other than level rules."""
    grey = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((1, 3), np.uint8)) > _LEAST_CONTRAST, np.uint8)


def side_by_side(images: Sequence[Picture], titles: Sequence[str]) -> Picture:
    """The images in a row, unscaled, each under its title."""
    size = max(10, max(image.shape[1] for image in images) // 36)
    band, panels = line_height(size) + size // 2, []
    for image, title in zip(images, titles, strict=True):
        panel = np.full((band + image.shape[0], image.shape[1], 3), 255, np.uint8)
        panel[band:] = image
        paint(panel[:band], text_ink(title, size, image.shape[1] - 2), 2, size // 4)
        panels.append(panel)
    return grid(panels, len(panels))


def grid(images: Sequence[Picture], columns: int) -> Picture:
    """The images row by row on white, unscaled. Each row and column is as large as its largest image."""
    columns = min(columns, len(images))
    widths = [max(image.shape[1] for image in images[column::columns]) for column in range(columns)]
    heights = [max(image.shape[0] for image in images[at : at + columns]) for at in range(0, len(images), columns)]
    lefts, tops = (np.cumsum([0, *(length + _GAP for length in lengths)]) for lengths in (widths, heights))
    sheet = np.full((tops[-1] - _GAP, lefts[-1] - _GAP, 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = tops[index // columns], lefts[index % columns]
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet
