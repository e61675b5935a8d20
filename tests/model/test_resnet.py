import pytest
import timm
import torch
import torch.nn.functional as F

from unet.model.encoder import Encoder
from unet.model.resnet import packed_conv


def with_gradient(output, source):
    upstream = torch.randn(output.shape, dtype=output.dtype, generator=torch.Generator().manual_seed(1))
    return output, torch.autograd.grad(output, source, upstream)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_packed_convolution_is_torchs(channels):
    torch.manual_seed(0)
    images, weight = torch.randn(2, channels, 12, 20).double(), torch.randn(5, channels, 7, 7).double().requires_grad_()
    expected = with_gradient(F.conv2d(images, weight, None, 2, 3), weight)
    torch.testing.assert_close(with_gradient(packed_conv(images, weight), weight), expected)


def test_the_encoder_gives_timms_maps():
    torch.manual_seed(0)
    encoder, images = Encoder("resnet18", 3, False, finest_stride=4).eval(), torch.rand(1, 3, 64, 96)
    plain = timm.create_model("resnet18", features_only=True).eval()
    plain.load_state_dict(encoder.body.state_dict())
    expected = plain((images - encoder.mean) / encoder.deviation)[1:]
    torch.testing.assert_close([encoder(images)[stride] for stride in (4, 8, 16, 32)], expected)


@pytest.mark.parametrize(("name", "expected"), [("resnet18", True), ("seresnet18", False), ("test_resnet", False)])
def test_only_a_plain_resnet_is_left_to_the_kernels(name, expected):
    assert Encoder(name, 3, False, finest_stride=4).is_fully_fused == expected
