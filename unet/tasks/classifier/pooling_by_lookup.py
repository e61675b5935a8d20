"""`roi_pool` for an exported graph, without ONNX's MaxRoiPool, which few runtimes have."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_WINDOWS = 3  # sizes along each side


def roi_pool_by_lookup(features: Tensor, regions: Tensor, bins: int, usual_side: int) -> Tensor:
    """Exactly `roi_pool` of regions in whole cells that lie inside the map.

    A sparse table holds the maximum of every window of 1, r or r² cells each way. Windows may overlap, so a few of
    one size cover any bin, and a box costs the same however large it is. `usual_side`, in cells, only chooses r.
    """
    count, channels, height, width = features.shape
    ratio = max(math.ceil(_longest_bin(usual_side, bins) ** (1 / _WINDOWS)), 2)
    windows = [ratio**level for level in range(_WINDOWS)]
    across = [_window_maxima(features, 1, window) for window in windows]
    table = torch.cat([_window_maxima(each, window, 1).permute(0, 2, 3, 1) for window in windows for each in across])
    images, left, top, right, bottom = regions.unbind(-1)
    row_levels, rows = _cover(top, bottom, bins, windows, height)
    column_levels, columns = _cover(left, right, bins, windows, width)
    rows = (row_levels * _WINDOWS * count + images.long()[:, None, None]) * height + rows
    columns = column_levels * count * height * width + columns
    places = (rows * width)[:, :, None, :, None] + columns[:, None, :, None]
    looked_up = F.embedding(places.flatten(3).flatten(1, 2), table.reshape(-1, channels))
    return looked_up.amax(2).transpose(1, 2).unflatten(2, (bins, bins))


def _longest_bin(side: int, bins: int) -> int:
    return side // bins + 2


def _window_maxima(features: Tensor, height: int, width: int) -> Tensor:
    """Of the window that starts at each cell. Those that leave the map are never looked up."""
    if height == width == 1:
        return features
    return F.max_pool2d(F.pad(features, (0, width - 1, 0, height - 1)), (height, width), 1)


def _cover(first: Tensor, last: Tensor, bins: int, windows: list[int], side: int) -> tuple[Tensor, Tensor]:
    """For each bin from cell `first` to `last`: which size of window fits, and where such windows start to cover it."""
    edges = (last - first + 1)[:, None, None] * torch.arange(bins + 1.0)[:, None]
    # The halves keep whole numbers from the brink, for runtimes that multiply by a rounded reciprocal.
    start, end = ((edges[:, :-1] + 0.5) / bins).floor(), ((edges[:, 1:] - 0.5) / bins).ceil()
    level, window = torch.zeros_like(start), torch.ones_like(start)
    for index, size in enumerate(windows[1:], 1):
        level, window = level.masked_fill(end - start >= size, index), window.masked_fill(end - start >= size, size)
    steps = torch.arange(torch.sym_max(windows[1], _longest_bin(side, bins) // windows[-1] + 1)).float()
    return level.long(), (first[:, None, None] + torch.minimum(start + steps * window, end - window)).long()
