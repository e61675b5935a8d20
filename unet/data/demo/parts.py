"""The tutorial's data: generated photos of nuts, screws and washers, on a light tray or on a dark, stained belt."""

import json
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

HEIGHT, WIDTH = 240, 320
ZOOM = 2  # drawn larger and shrunk, for smooth edges
REACH = 44  # from a part's centre to beyond its shadow
PHOTOS = {"train": 20, "test": 30, "new": 20}


def _regular(corners: int, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


_HALF_SCREW = np.array([(-33, 10), (-30, 14), (-21, 14), (-21, 7), (26, 7), (33, 2)])
OUTLINES = {
    "nut": _regular(6, 21),
    "screw": np.concatenate([_HALF_SCREW, _HALF_SCREW[::-1] * (1, -1)]),
    "washer": _regular(20, 21),
}
_GROOVES = {
    "nut": [_regular(20, 14)],
    "screw": [np.array([(x, -7), (x + 3, 7)]) for x in range(-16, 24, 5)],
    "washer": [],
}
_METALS = np.array([(150, 155, 165), (185, 150, 80), (120, 125, 130)])


class Part(NamedTuple):
    label: str
    centre: np.ndarray
    turn: np.ndarray  # 2 x 2: rotates and scales

    def place(self, points: np.ndarray) -> np.ndarray:
        return points @ self.turn + self.centre


def _random(split: str, index: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([list(PHOTOS).index(split), index, stream])


def parts_of(split: str, index: int) -> list[Part]:
    """They may touch, but hardly overlap."""
    random, parts = _random(split, index, 0), list[Part]()
    for _ in range(random.integers(6, 16)):
        angle, centre = random.uniform(0, 2 * np.pi), random.uniform(34, (WIDTH - 34, HEIGHT - 34))
        turn = random.uniform(0.8, 1.1) * np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        if all(np.linalg.norm(centre - other.centre) > 48 for other in parts):
            parts.append(Part(str(random.choice(list(OUTLINES))), centre, turn))
    return parts


def _waves(random: np.random.Generator, knots: tuple[int, int], shape: tuple[int, ...] = (HEIGHT, WIDTH)) -> np.ndarray:
    knotted = random.standard_normal(knots, np.float32)
    return cv2.resize(knotted, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)[..., None]


def _draw(image: np.ndarray, part: Part, random: np.random.Generator) -> None:
    left, top = np.maximum(ZOOM * (part.centre - REACH), 0).astype(int)
    patch = image[top : top + 2 * ZOOM * REACH, left : left + 2 * ZOOM * REACH]

    def placed(*shapes: np.ndarray) -> list[np.ndarray]:
        return [(part.place(shape) * ZOOM - (left, top)).astype(np.int32) for shape in shapes]

    holes = [] if part.label == "screw" else [_regular(20, 9)]
    solid = cv2.fillPoly(np.zeros(patch.shape[:2], np.float32), placed(OUTLINES[part.label], *holes), 1)
    relief = cv2.polylines(cv2.GaussianBlur(solid, (0, 0), 3), placed(*_GROOVES[part.label]), True, 0.8, 2)[..., None]
    shine = 1 + 0.7 * (relief - np.roll(relief, (2, 2), (0, 1))) + 0.08 * _waves(random, (4, 4), patch.shape)
    shadow = 1 - 0.4 * np.roll(relief, (5, 5), (0, 1))
    patch[:] = np.where(solid[..., None], random.choice(_METALS) * shine, patch * shadow)


def photo(split: str, index: int) -> np.ndarray:
    """RGB. The training photos show the tray, the new ones the belt, and the test photos both."""
    random = _random(split, index, 1)
    if split == "new" or (split == "test" and index % 2):
        ground = (45, 75, 65) + 7 * _waves(random, (4, 80)) + 30 * np.maximum(_waves(random, (9, 12)) - 1, 0)
    else:
        ground = (222, 216, 200) + 3 * _waves(random, (60, 6))
    image = cv2.resize(ground.astype(np.float32), None, fx=ZOOM, fy=ZOOM)
    for part in parts_of(split, index):
        _draw(image, part, random)
    lit = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) * (1 + 0.05 * _waves(random, (2, 3)))
    return (lit + 3 * random.standard_normal((HEIGHT, WIDTH, 1), np.float32)).clip(0, 255).astype(np.uint8)


def write_labels(image: Path, split: str, index: int) -> None:
    """As LabelMe saves them, beside the image."""
    shapes = [
        {"label": part.label, "shape_type": "polygon", "points": part.place(OUTLINES[part.label]).round(1).tolist()}
        for part in parts_of(split, index)
    ]
    header = {"version": "5.5.0", "imagePath": image.name, "imageHeight": HEIGHT, "imageWidth": WIDTH}
    image.with_suffix(".json").write_text(json.dumps(header | {"imageData": None, "shapes": shapes}), "ascii")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def write(folder: Path) -> None:
    """Write FOLDER/labelled with LabelMe's files, and FOLDER/new without labels."""
    if folder.exists() and any(folder.iterdir()):
        raise click.UsageError(f"{folder} is not empty. Name a new folder.")
    for split, count in PHOTOS.items():
        place = folder / split if split == "new" else folder / "labelled" / split
        place.mkdir(parents=True)
        for index in range(count):
            path = place / f"{split}_{index:02}.jpg"
            path.write_bytes(cv2.imencode(".jpg", photo(split, index)[..., ::-1])[1].data)
            if split != "new":
                write_labels(path, split, index)
        click.echo(f"Wrote {count} photos to {place}")


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def correct(folder: Path) -> None:
    """Stand in for a person: replace LabelMe pre-labels of the new photos in FOLDER by the true labels."""
    count = 0
    for index in range(PHOTOS["new"]):
        for image in folder.glob(f"images/*_new_{index:02}.jpg"):
            if image.with_suffix(".json").exists():
                write_labels(image, "new", index)
                count += 1
    if not count:
        raise click.UsageError(f"{folder} has no pre-labels of the new photos. Write them with --for labelme.")
    click.echo(f"Corrected {count} photos")


if __name__ == "__main__":
    main()
