import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import roi_pool

from unet.tasks.classifier.head import POOLED_SIZE as BINS
from unet.tasks.classifier.head import feature_regions
from unet.tasks.classifier.pooling_by_lookup import roi_pool_by_lookup

SIDES = st.integers(1, 70)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3), SIDES, SIDES, st.sampled_from([2, 30, 128, 400]), st.integers(0, 2**16))
def test_lookups_give_exactly_what_torchvision_pools(images, height, width, usual_side, seed):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(images, 2, height, width, generator=generator) - 5  # so that padding would win
    # Also boxes that are reversed or outside, and the whole map.
    boxes = (torch.rand(images, 30, 4, generator=generator) * 1.2 - 0.1) * torch.tensor([width, height] * 2)
    boxes[:, 0] = torch.tensor([0, 0, width, height])
    regions = feature_regions(boxes, 1, height, width)
    assert torch.equal(roi_pool_by_lookup(features, regions, BINS, usual_side), roi_pool(features, regions, BINS))


@pytest.mark.parametrize("usual_side", [16, 1000])
def test_every_length_of_box_has_torchvisions_bins(usual_side):
    ramps = torch.stack([torch.arange(1000.0), -torch.arange(1000.0)]).view(1, 2, 1, -1)  # a bin's last and first cell
    regions = torch.tensor([[0.0, 0, 0, last, 0] for last in range(1000)])
    assert torch.equal(roi_pool_by_lookup(ramps, regions, BINS, usual_side), roi_pool(ramps, regions, BINS))


def test_5000_boxes_need_far_less_than_a_copy_of_the_map_each():
    sizes = []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    features = torch.zeros(1, 2, 256, 256)
    with Sizes():
        roi_pool_by_lookup(features, torch.tensor([[0.0, 0, 0, 255, 255]]).repeat(5000, 1), BINS, 256)
    assert max(sizes) < 5000 * features.numel() / 200
