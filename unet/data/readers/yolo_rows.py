"""The rows of YOLO files. Many tools add numbers to a box, and only all rows together show what those are."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unet.data.readers.entry import Shape, class_name
from unet.errors import InputError
from unet.files.parsing import read_lines

_DOTA_HEADER = ("imagesource:", "gsd:")
_SAMPLE = 500  # rows whose geometry is looked at
_SLACK = 0.02  # of the image, by which a box may lie outside it, and a keypoint outside its box


class Row(NamedTuple):
    file: Path
    line: int
    label: str
    values: list[float]


def read_rows(file: Path, names: Mapping[int, str]) -> list[Row]:
    rows = []
    for line, text in enumerate(read_lines(file), 1):
        if fields := text.partition("#")[0].split():
            index, *values = _numbers(fields, line)
            if not index.is_integer() or index < 0 or (names and index not in names):
                raise InputError(f"line {line} has the class {fields[0]}, which the class list lacks. Fix either.")
            rows.append(Row(file, line, names.get(int(index)) or f"class_{int(index)}", values))
    return rows


def read_dota(file: Path, names: Mapping[str, str]) -> list[Shape]:
    """Roboflow's labelTxt, as in DOTA: four corners in pixels, the class, and whether it is difficult."""
    shapes = []
    for line, text in enumerate(read_lines(file), 1):
        if text and not text.startswith(_DOTA_HEADER):
            fields = text.split()
            if len(fields) < 9:
                raise InputError(f"line {line} must have eight coordinates and a class. Export the labels again.")
            name = class_name(" ".join(fields[8:-1] if len(fields) > 9 and fields[-1].isdecimal() else fields[8:]))
            shapes.append(Shape(names.get(name, name), polygons=[_numbers(fields[:8], line)], id=line))
    return shapes


def shape_of(row: Row, meaning: str | None) -> Shape:
    """`meaning` is that of Data.yolo_rows, or 'tracks' for rows that may end in a confidence and a track id."""
    values = row.values[:-2] if meaning == "tracks" and _ends_in_track(row.values) else row.values
    is_box = meaning in ("boxes", "degrees", "radians") or len(values) < 6
    if len(values) >= 4 and (is_box or (meaning != "polygons" and _ends_in_keypoints(values))):
        x, y, width, height = values[:4]
        angle = values[4] if meaning in ("degrees", "radians") and len(values) > 4 else 0.0
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Shape(row.label, box, id=row.line, degrees=math.degrees(angle) if meaning == "radians" else angle)
    if len(values) < 4:
        raise InputError(f"line {row.line} has {len(values)} coordinates. Give a box 4, and a polygon 6 or more.")
    if len(values) % 2 and meaning != "polygons":
        raise InputError(
            f"line {row.line} has {len(values)} coordinates, where a polygon has pairs. If a box comes first, set "
            "Data.yolo_rows = 'boxes'. If a confidence follows a polygon, set Data.yolo_rows = 'polygons'."
        )
    return Shape(row.label, polygons=[values[: len(values) // 2 * 2]], id=row.line)


def meaning_of(rows: Sequence[Row]) -> str | None:
    """What the rows with over four coordinates show of themselves. Asks if that is not enough."""
    if odd := next((row for row in rows if len(row.values) == 5 and not 0 < row.values[4] <= 1), None):
        is_small = all(abs(row.values[4]) < 7 for row in rows if len(row.values) == 5)
        unit, other = ("radians", "degrees") if is_small else ("degrees", "radians")
        raise InputError(
            f"{odd.file}: line {odd.line} ends in {odd.values[4]:g}, which is no confidence. If it is an angle, set "
            f"Data.yolo_rows = '{unit}' (or '{other}'). To pass over it, set Data.yolo_rows = 'boxes'."
        )
    long = [row for row in rows if len(row.values) > 5 and len(row.values) % 2 == 0]
    long = [row for row in long if not _ends_in_keypoints(row.values)]
    all_end_in_tracks = all(_ends_in_track(row.values) for row in long)
    if all_end_in_tracks and any(row.values[-1] > 1 for row in long):
        return "tracks"
    usual = statistics.mode(len(row.values) for row in long) if long else 0
    alike = [row for row in long if len(row.values) == usual]
    if 2 * len(alike) > len(long):  # polygons differ in length, and keypoints seldom do
        sample = alike[:: 1 + len(alike) // _SAMPLE]
        doubted = [row for row in sample if _may_start_with_box(np.array(row.values))]
        if 2 * len(doubted) > len(sample):
            raise InputError(
                f"{doubted[0].file}: line {doubted[0].line} and its like may be polygons, or boxes followed by "
                "keypoints or other numbers. For boxes, set Data.yolo_rows = 'boxes'. For polygons, set "
                "Data.yolo_rows = 'polygons'."
            )
    return None


def _numbers(fields: list[str], line: int) -> list[float]:
    try:
        return list(map(float, fields))
    except ValueError as error:
        raise InputError(f"line {line}: {error}. Separate numbers with spaces, and use a decimal point.") from error


def _ends_in_track(values: list[float]) -> bool:
    is_whole = len(values) > 5 and len(values) % 2 == 0 and values[-1].is_integer()
    return is_whole and values[-1] >= 1 and 0 < values[-2] <= 1


def _ends_in_keypoints(values: list[float]) -> bool:
    """Each has x, y and a visibility of 0, 1 or 2. No polygon has a coordinate of 2, or an odd number of them."""
    flags = set(values[6::3])
    is_no_polygon = 2 in flags or len(values) % 2 == 1
    return len(values) % 3 == 1 and flags <= {0, 1, 2} and is_no_polygon


def _may_start_with_box(values: NDArray[np.float64]) -> bool:
    """Whether the numbers fit a box and its keypoints better than they fit a polygon."""
    centre, size, rest = values[:2], values[2:4], values[4:]
    if not (size > 0).all() or not (np.abs(centre - 0.5) + size / 2 <= 0.5 + _SLACK).all():
        return False
    corners = values.reshape(-1, 2)
    if rest.max() > 1.5 or rest.min() < -0.5:
        return True
    if len(corners) == 3:  # any two numbers make a triangle with a box, but seldom a small one
        return bool(np.ptp(corners, axis=0).max() > 0.3)
    if len(corners) == 4 and np.allclose(corners[0] + corners[2], corners[1] + corners[3], atol=0.005):
        return False  # an oriented box
    for width in (width for width in (2, 3) if len(rest) % width == 0):
        points = rest.reshape(-1, width)[:, :2]
        points = points[points.any(axis=1)]  # a hidden keypoint is at (0, 0)
        if (np.abs(points - centre) <= size * 0.6 + _SLACK).all():
            spread = np.ptp(np.vstack([centre, points]), axis=0)
            is_apart = np.abs(size - centre).max() > 1.5 * spread.max()  # as a second vertex would not be
            if is_apart or (spread > size / 2).any():
                return True
    return False
