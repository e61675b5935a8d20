import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from unet.model.encoder import Encoder
from unet.model.resnet import fused_stem, packed_conv


def with_gradient(output, source):
    upstream = torch.randn(output.shape, dtype=output.dtype, generator=torch.Generator().manual_seed(1))
    return output, torch.autograd.grad(output, source, upstream)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_packed_convolution_is_torchs(channels):
    torch.manual_seed(0)
    images, weight = torch.randn(2, channels, 12, 20).double(), torch.randn(5, channels, 7, 7).double().requires_grad_()
    expected = with_gradient(F.conv2d(images, weight, None, 2, 3), weight)
    torch.testing.assert_close(with_gradient(packed_conv(images, weight), weight), expected)


@pytest.mark.parametrize("blank_rows", [0, 16])  # blank paper makes the pool choose among equals
def test_the_fused_stem_is_torchs_four_layers(blank_rows):
    torch.manual_seed(0)
    images, weight = torch.randn(2, 3, 24, 20), torch.randn(5, 3, 7, 7).requires_grad_()
    images[:, :, :blank_rows] = 1
    plain = nn.BatchNorm2d(5)
    plain.weight.data, plain.bias.data = torch.tensor([1.0, -0.5, 2.0, -3.0, 0.1]), torch.randn(5)
    fused = copy.deepcopy(plain)
    expected = F.max_pool2d(plain(F.conv2d(images, weight, None, 2, 3)).relu(), 3, 2, 1)
    torch.testing.assert_close(
        with_gradient(fused_stem(images, weight, fused), [weight, *fused.parameters()]),
        with_gradient(expected, [weight, *plain.parameters()]),
        rtol=1e-4,
        atol=1e-4,
    )
    torch.testing.assert_close((fused.running_mean, fused.running_var), (plain.running_mean, plain.running_var))


def test_the_compiler_gets_the_same_maps_through_the_fused_stem():
    torch.manual_seed(0)
    encoder, images = Encoder("resnet18", 3, False, finest_stride=4), torch.rand(2, 3, 64, 96)
    expected = {stride: level for stride, level in encoder(images).items() if stride >= 4}
    compiled = torch.compile(encoder, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(images), expected, rtol=1e-3, atol=1e-3)


def test_the_encoder_gives_timms_maps():
    torch.manual_seed(0)
    encoder, images = Encoder("resnet18", 3, False, finest_stride=4).eval(), torch.rand(1, 3, 64, 96)
    plain = timm.create_model("resnet18", features_only=True).eval()
    plain.load_state_dict(encoder.body.state_dict())
    expected = plain((images - encoder.mean) / encoder.deviation)[1:]
    torch.testing.assert_close([encoder(images)[stride] for stride in (4, 8, 16, 32)], expected)
