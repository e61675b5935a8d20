"""Measures how well copies and near-duplicates are told, on the images under each folder named.

    python -m scripts.benchmarks.duplicates data/screws data/funsd

The first columns are about the set as it is. Then every fifth image is altered in one way and added to it. Each cell is
the percentage of those that is taken for a copy of its original, and that is kept on its side of the automatic split.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
import cv2
import numpy as np

from unet.data.duplicates import Clusters, find_duplicates
from unet.documents.pages import find_pages
from unet.imaging.fingerprint import fingerprint, pixels_digest
from unet.structures.records import Pixels

EVERY = 5


def as_jpeg(pixels: Pixels, quality: int, scale: float = 1) -> Pixels:
    size = round(pixels.shape[1] * scale), round(pixels.shape[0] * scale)
    resized = cv2.resize(pixels[..., ::-1], size, interpolation=cv2.INTER_AREA)
    decoded = cv2.imdecode(cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_UNCHANGED)
    return np.atleast_3d(decoded)[..., ::-1]


def shot_again(pixels: Pixels) -> Pixels:
    """A little darker, moved by a 400th of its width, and with new noise."""
    moved = np.roll(pixels, max(1, pixels.shape[1] // 400), axis=1)
    return np.clip(0.8 * moved + np.random.default_rng(0).normal(0, 3, moved.shape), 0, 255).astype(np.uint8)


CHANGES: dict[str, Callable[[Pixels], Pixels]] = {
    "JPEG 75": lambda pixels: as_jpeg(pixels, 75),
    "JPEG 40": lambda pixels: as_jpeg(pixels, 40),
    "Half size": lambda pixels: as_jpeg(pixels, 75, 0.5),
    "Darker": lambda pixels: (pixels * 0.6).astype(np.uint8),
    "Shot again": shot_again,
}


def fingerprint_of(pixels: Pixels) -> bytes:
    pixels = np.ascontiguousarray(pixels)
    return fingerprint(pixels, pixels_digest(pixels))


def groups_of(fingerprints: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """For each image, a number that it shares with its copies, and one that it shares with its near-duplicates too."""
    duplicates, clusters = find_duplicates(fingerprints), Clusters(len(fingerprints))
    clusters.join([*enumerate(duplicates.pictures), *duplicates.near])
    return np.array(duplicates.pictures), np.array(clusters.roots())


def measure(folder: Path) -> list[object]:
    originals, changed = [], {name: list[bytes]() for name in CHANGES}
    for index, page in enumerate(find_pages([folder])):
        pixels = page.load()
        originals.append(fingerprint_of(pixels))
        for name, change in CHANGES.items() if index % EVERY == 0 else ():
            changed[name].append(fingerprint_of(change(pixels)))
    count, (pictures, groups) = len(originals), groups_of(originals)
    sizes = Counter(groups.tolist()).values()
    row = [folder.name, count, count - len(set(pictures)), sum(size for size in sizes if size > 1), max(sizes)]
    for added in changed.values():
        shares = (np.mean(each[:count:EVERY] == each[count:]) for each in groups_of(originals + added))
        row.append(" / ".join(f"{100 * share:.0f}" for share in shares))
    return row


@click.command(help=__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    click.echo("".join(f"{name:>12}" for name in ("Set", "Images", "Copies", "In groups", "Largest", *CHANGES)))
    for folder in folders:
        click.echo("".join(f"{cell:>12}" for cell in measure(folder)))


if __name__ == "__main__":
    main()
