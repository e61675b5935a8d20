"""Generates large 16-bit scans with faint defects, and their masks, as images/ and masks/.

python -m scripts.generators.scans data/scans && python train.py --data data/scans

The light varies over about half of the range. A defect differs from its surroundings by less than 1/256 of the range,
so it is gone at 8 bits, and it is too small to survive shrinking.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import cv2
import numpy as np

LIGHT = (10_000, 50_000)
NOISE = 40  # standard deviation, per pixel
GRAIN = 20  # of the surface, over a few pixels
CONTRAST = (100, 220)  # 1/256 of the range is 256
DEFECTS_PER_MEGAPIXEL = 2
PATCH = 96  # holds one defect
THREADS = 4


def smooth_field(rng: np.random.Generator, knots: int, size: int) -> np.ndarray:
    return cv2.resize(rng.standard_normal((knots, knots), np.float32), (size, size), interpolation=cv2.INTER_CUBIC)


def surface(rng: np.random.Generator, size: int) -> np.ndarray:
    low, high = np.array(LIGHT) + rng.uniform(0, 8000, 2) * (1, -1)
    pixels = cv2.normalize(smooth_field(rng, 4, size), None, low, high, cv2.NORM_MINMAX)
    pixels += GRAIN * smooth_field(rng, size // 8, size)
    pixels += NOISE * rng.standard_normal((size, size), np.float32)
    return pixels


def defect_shape(rng: np.random.Generator) -> np.ndarray:
    """A pit or a bent scratch, as ones on a patch of zeros."""
    shape, middle = np.zeros((PATCH, PATCH), np.uint8), PATCH // 2
    if rng.random() < 0.6:
        cv2.ellipse(shape, (middle, middle), rng.integers(4, 14, 2).tolist(), rng.uniform(0, 180), 0, 360, 1, -1)
    else:
        turns = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, 4).cumsum()
        path = (rng.uniform(7, 16) * np.column_stack([np.cos(turns), np.sin(turns)])).cumsum(axis=0)
        cv2.polylines(shape, [(path - path.mean(axis=0) + middle).astype(np.int32)], False, 1, int(rng.integers(3, 7)))
    return shape


def make_scan(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    pixels, mask = surface(rng, size), np.zeros((size, size), np.uint8)
    for _ in range(max(1, rng.poisson(DEFECTS_PER_MEGAPIXEL * size**2 / 1e6))):
        top, left = rng.integers(0, size - PATCH, 2)
        patch, shape = np.s_[top : top + PATCH, left : left + PATCH], defect_shape(rng)
        if not mask[patch].any():  # overlapping defects would add up to more contrast
            contrast = rng.uniform(*CONTRAST) * rng.choice([-1, 1])
            pixels[patch] += contrast * cv2.GaussianBlur(shape.astype(np.float32), (0, 0), 0.8)
            mask[patch] = shape * 255
    return pixels.round().astype(np.uint16), mask


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--count", default=10, show_default=True, type=click.IntRange(1))
@click.option("--size", default=6000, show_default=True, type=click.IntRange(2 * PATCH, 15_000))
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
def main(folder: Path, count: int, size: int, seed: int) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise click.UsageError(f"{folder} is not empty. Name a new folder.")

    def write(index: int) -> None:
        scan = make_scan(np.random.default_rng([seed, index]), size)
        for part, pixels in zip(("images", "masks"), scan, strict=True):
            (folder / part).mkdir(parents=True, exist_ok=True)
            (folder / part / f"scan{index:03}.png").write_bytes(cv2.imencode(".png", pixels)[1].data)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(write, range(count)))
    click.echo(f"Wrote {count} scans of {size} x {size} pixels to {folder}")


if __name__ == "__main__":
    main()
