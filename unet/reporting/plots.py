"""Charts, each returned as a uint8 RGB picture. matplotlib is imported only when one needs it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unet.reporting.captions import Picture, legible, line_height, paint, shortened, text_colour_on, text_ink
from unet.structures.scores import Confusion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE = "#2f6fc0"
_EMPTY_CELL, _FULL_CELL, _ABSENT_ROW = np.array((247, 250, 255)), np.array((8, 56, 130)), (226, 226, 226)
_MOST_NAMED_CLASSES = 200
_MOST_BARS = 100
_MOST_POINTS = 20_000


def confusion_plot(confusion: Confusion) -> Picture:
    """Each row as shares of its true class; a class that never occurs is grey.

    Drawn without matplotlib, which would hold the interpreter lock for most of a fast epoch.
    """
    count = len(confusion.classes)
    named = count <= _MOST_NAMED_CLASSES
    cell = int(np.clip(560 // max(1, count), 15, 120)) if named else max(1, 1600 // count)
    size = int(np.clip(cell // 2, 11, 15))
    names = [text_ink(shortened(name), size) for name in confusion.classes] if named else []
    longest, gap = max((ink.shape[1] for ink in names), default=0), size // 2
    top = line_height(size) + 2 * gap
    left, side = top + longest + gap, cell * count
    picture = np.full((top + side + left, left + side + top, 3), 255, np.uint8)
    picture[top : top + side, left : left + side] = _cells(confusion.counts, cell)
    for index, ink in enumerate(names):
        along = index * cell + (cell - ink.shape[0]) // 2
        paint(picture, ink, left - gap - ink.shape[1], top + along)
        paint(picture, np.rot90(ink), left + along, top + side + gap)
    title, truth, predicted = (text_ink(text, size) for text in ("% of each true class", "True", "Predicted"))
    paint(picture, title, left + (side - title.shape[1]) // 2, gap)
    paint(picture, np.rot90(truth), gap, top + (side - truth.shape[1]) // 2)
    paint(picture, predicted, left + (side - predicted.shape[1]) // 2, picture.shape[0] - top + gap)
    return picture


def _cells(counts: NDArray[np.int64], cell: int) -> Picture:
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.maximum(totals, 1)
    colours = (_EMPTY_CELL + shares[..., None] * (_FULL_CELL - _EMPTY_CELL)).round().astype(np.uint8)
    colours[totals[:, 0] == 0] = _ABSENT_ROW
    cells = colours.repeat(cell, axis=0).repeat(cell, axis=1)
    if cell >= 15:
        cells[::cell] = cells[:, ::cell] = 255
        percents = (100 * shares).round().astype(int)
        for row, column in np.argwhere(percents).tolist():
            digits = str(percents[row, column])
            ink = text_ink(digits, min(18, int(cell * 0.6), int(cell * 1.55 / len(digits))))
            x, y = column * cell + (cell + 1 - ink.shape[1]) // 2, row * cell + (cell + 1 - ink.shape[0]) // 2
            paint(cells, ink, x, y, text_colour_on(colours[row, column]))
    return cells


def bar_chart(values: Mapping[str, float], title: str) -> Picture:
    """A bar for each name, in the order given; of very many, the largest."""
    bars = list(values.items())
    if len(bars) > _MOST_BARS:
        bars = sorted(bars, key=lambda bar: -bar[1])[:_MOST_BARS]
        title = f"{title} (the largest {_MOST_BARS} of {len(values):,})"
    axes = _axes(title, height=1.2 + 0.24 * max(2, len(bars)))
    drawn = axes.barh(range(len(bars)), [value if np.isfinite(value) else 0 for _, value in bars], color=_BLUE)
    axes.bar_label(drawn, [f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}" for _, value in bars], padding=3)
    axes.set_yticks([])
    for row, (name, _) in enumerate(bars):
        where = axes.get_yaxis_transform()
        axes.text(-0.015, row, **as_written(shortened(name)), transform=where, ha="right", va="center")
    axes.set_ylim(max(1, len(bars)) - 0.4, -0.6)
    axes.margins(x=0.2)
    return _picture(axes)


def box_size_plot(corners: ArrayLike) -> Picture:
    """Each box's width against its height, on log scales."""
    from matplotlib.ticker import LogLocator, NullFormatter

    boxes = np.asarray(corners, np.float64).reshape(-1, 4)
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    median = " (median {:.0f} x {:.0f})".format(*np.median(sides, axis=0)) if len(sides) else ""
    axes = _axes(f"Sizes of {len(sides):,} boxes{median}", height=5.5)
    limits = sides.min(initial=16) / 1.5, sides.max(initial=16) * 1.5
    shown = np.random.default_rng(0).permutation(sides)[:_MOST_POINTS]
    opacity = float(np.clip(12 / (1 + len(shown)) ** 0.5, 0.1, 0.8))
    axes.plot(*shown.T, "o", color=_BLUE, markersize=4, markeredgewidth=0, alpha=opacity)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, xlabel="Width (pixels)", ylabel="Height (pixels)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.9")
    return _picture(axes)


def as_written(text: str) -> dict[str, Any]:
    """Arguments that keep matplotlib from reading a user's text as a formula."""
    text, font = legible(text)
    return {"s": text, "font": Path(font), "parse_math": False, "usetex": False}


def _axes(title: str, height: float) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, height), dpi=100, layout="constrained").add_subplot()
    arguments = as_written(title)
    axes.set_title(arguments.pop("s"), **arguments, size=12)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _picture(axes: "Axes") -> Picture:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(axes.get_figure(root=True))
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
