"""The Triton kernels against plain torch. Without a GPU, Triton's interpreter runs them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck, downsample_conv
from torch import nn

from unet.imaging.colour import draw_colours, jitter_colours
from unet.model import resnet
from unet.model.decoder import Level
from unet.model.fusion import fusing
from unet.model.layers import conv_block

pytest.importorskip("triton")
functions = pytest.importorskip("unet.model.fusion.functions")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_same(fast, plain, module, features):
    """In results, gradients and statistics. The norms' weights have both signs."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    results = []
    for function in (fast, plain):
        own, inputs = copy.deepcopy(module).to(DEVICE), features.to(DEVICE, copy=True).requires_grad_()
        torch.manual_seed(3)
        output = function(own, inputs)
        gradients = torch.autograd.grad(output, [inputs, *own.parameters()], torch.randn(output.shape, device=DEVICE))
        results.append((output, gradients, [each for each in own.buffers() if each.is_floating_point()]))
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)


def test_a_block_with_more_rows_and_channels_than_one_program_takes():
    def fast(block, features):
        with fusing(True):
            output = block(features)
        assert "Norm" in output.grad_fn.next_functions[0][0].name()
        return output

    assert_same(fast, lambda block, features: block(features), conv_block(3, 40), torch.randn(3, 3, 9, 11) + 2)


def test_a_large_mean_does_not_swamp_the_variance():
    features = torch.randn(2, 4, 6, 6) + 3000
    assert_same(
        lambda norm, x: functions.batch_norm(x, norm, False), nn.BatchNorm2d.__call__, nn.BatchNorm2d(4), features
    )


@pytest.mark.parametrize("kind", [BasicBlock, Bottleneck])
def test_a_residual_block_that_some_images_skip(kind):
    from timm.layers import DropPath

    def fast(block, features):
        with fusing(True):
            return torch.add(*resnet._residual_block(block, features, features), alpha=2) / 3

    block = kind(4, 4, 2, downsample_conv(4, 4 * kind.expansion, 1, 2), drop_path=DropPath(0.5))
    assert len(resnet.block_steps(block)) == (2 if kind is BasicBlock else 3)
    assert_same(fast, kind.__call__, block, torch.randn(6, 4, 6, 8))


@pytest.mark.parametrize("blank_rows", [0, 8])  # blank paper makes the pool choose among equals
def test_the_stem(blank_rows):
    def fast(norm, features):
        cells = features.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3)
        return torch.add(*functions.pooled_norm(cells, norm), alpha=2) / 3

    features = torch.randn(2, 5, 14, 18)
    features[:, :, :blank_rows] = 1
    assert_same(fast, lambda norm, x: F.max_pool2d(norm(x).relu(), 3, 2, 1), nn.BatchNorm2d(5), features)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_reaches_the_guard():
    norm, features = nn.BatchNorm2d(2).to(DEVICE), torch.randn(2, 2, 4, 4, device=DEVICE)
    features[1, 0, 2, 2] = torch.nan
    assert functions.batch_norm(features, norm, relu=True).isnan().all((0, 2, 3)).tolist() == [True, False]
    assert norm.running_var.isnan().tolist() == [True, False]


@pytest.mark.parametrize(("channels", "dtype"), [(3, torch.uint8), (1, torch.uint16), (4, torch.uint8)])
def test_colours(channels, dtype):
    pixels = torch.randint(256, (2, 33, 35, channels)).to(DEVICE, dtype)
    torch.manual_seed(1)
    expected = jitter_colours((pixels.float().permute(0, 3, 1, 2) - 10) / 200, 0.4)
    torch.manual_seed(1)
    torch.testing.assert_close(functions.recolour(pixels, 10, 210, draw_colours(2, channels, 0.4, DEVICE)), expected)


def test_the_copy_for_pooling():
    features = torch.randn(2, 70, 9, 11, device=DEVICE).half().to(memory_format=torch.channels_last).requires_grad_()
    copied = functions.contiguous_fp32(features)
    assert copied.is_contiguous() and copied.dtype == torch.float32 and torch.equal(copied, features.float())
    assert torch.equal(torch.autograd.grad(copied, features, copied)[0], features)


def test_a_level_of_the_decoder():
    def plain(level, features):
        return level(features[:, :24, ::2, ::2], features[:, 24:])

    def fast(level, features):
        with fusing(True):
            return plain(level, features)

    level = Level(24, 24, 24)
    level.blend = nn.Identity()
    assert_same(fast, plain, level, torch.randn(2, 48, 4, 90))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_first_convolution_on_blocks(channels):
    images, weight = torch.randn(2, channels, 8, 72, device=DEVICE), torch.randn(5, channels, 7, 7, device=DEVICE)
    with fusing(True):
        found = resnet.packed_conv(images, weight)
    torch.testing.assert_close(found, F.conv2d(images, weight, None, 2, 3), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_adding_halves_of_any_layout(layout):
    total = torch.randn(9, 15, 3, 3, device=DEVICE).to(memory_format=torch.channels_last)
    values = torch.randn(9, 15, 3, 3, device=DEVICE).to(torch.float16, memory_format=layout)
    expected = total + values
    functions.add_to(total, values)
    assert torch.equal(total, expected)
