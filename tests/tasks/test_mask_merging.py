import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.structures.grid import Grid
from unet.structures.prediction import MaskDetail
from unet.structures.preprocessing import Preprocessing
from unet.tasks.masks import merging as masks
from unet.tasks.masks.merging import MaskBuilder, TileBlender

sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(scaled=sizes, size=st.none() | sizes, canvas=st.sampled_from([(32, 32), (64, 96), (128, 64), (224, 224)]))
def test_tiles_and_bands_give_the_mask_of_the_whole_image(scaled, size, canvas):
    size = size or scaled
    logits = torch.randn(3, *scaled, generator=torch.Generator().manual_seed(0))
    grid = Grid.over(scaled, Preprocessing(canvas, None))
    blender, builder = TileBlender(grid), MaskBuilder(scaled, size, MaskDetail.PROBABILITIES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_LOGITS_AT_ONCE", 20_000)
        for tile, (left, top, right, bottom) in enumerate(grid.windows):
            if (rows := blender.add(tile, logits[:, top:bottom, left:right])) is not None:
                builder.add(rows)
    expected = F.interpolate(logits[None], size, mode="bilinear")[0].softmax(0)
    np.testing.assert_allclose(builder.probabilities, expected, atol=1e-3)
    np.testing.assert_allclose(builder.confidence, expected.amax(0), atol=1e-3)
    np.testing.assert_allclose(expected.gather(0, builder.mask()[None].long())[0], expected.amax(0), atol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("canvas", [(32, 32), (96, 96)])
def test_enlarging_only_the_classes_that_can_win_changes_nothing(layout, canvas, monkeypatch):
    monkeypatch.setattr(masks, "_LOGITS_AT_ONCE", 20_000)
    coarse = torch.randn(1, 12, 9, 4, generator=torch.Generator().manual_seed(0))
    logits = F.interpolate(coarse, (70, 40), mode="bicubic").contiguous(memory_format=layout)[0]
    grid, size = Grid.over((70, 40), Preprocessing(canvas, None)), (301, 170)
    blender, builder = TileBlender(grid), MaskBuilder(grid.size, size, MaskDetail.CLASSES)
    for tile, (left, top, right, bottom) in enumerate(grid.windows):
        if (rows := blender.add(tile, logits[:, top:bottom, left:right])) is not None:
            builder.add(rows)
    expected = F.interpolate(logits[None], size, mode="bilinear")[0]
    np.testing.assert_allclose(expected.gather(0, builder.mask()[None].long())[0], expected.amax(0), atol=1e-4)


def test_tiles_that_disagree_leave_no_seam():
    grid = Grid.over((128, 320), Preprocessing((128, 128), None))
    blender = TileBlender(grid)
    *_, rows = (blender.add(tile, torch.full((1, 128, 128), float(tile))) for tile in range(len(grid)))
    assert (rows[0, 0, 0], rows[0, 0, -1]) == (0, len(grid) - 1)
    assert rows.diff().abs().max() < 0.07
