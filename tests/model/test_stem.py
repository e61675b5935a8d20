import pytest
import timm
import torch
import torch.nn.functional as F

from unet.model.encoder import Encoder
from unet.model.stem import PointwiseMaxPool, packed_conv


def with_gradient(output, source):
    upstream = torch.randn(output.shape, dtype=output.dtype, generator=torch.Generator().manual_seed(1))
    return output, torch.autograd.grad(output, source, upstream)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_packed_convolution_is_torchs(channels):
    torch.manual_seed(0)
    images, bias = torch.randn(2, channels, 12, 20).double(), torch.randn(5).double()
    weight = torch.randn(5, channels, 7, 7).double().requires_grad_()
    expected = with_gradient(F.conv2d(images, weight, bias, 2, 3), weight)
    torch.testing.assert_close(with_gradient(packed_conv(images, weight, bias), weight), expected)


def test_the_pointwise_pool_is_torchs_with_ties_too():
    torch.manual_seed(0)
    features = torch.randint(-3, 3, (2, 3, 8, 12)).double().requires_grad_()
    expected = with_gradient(F.max_pool2d(features, 3, 2, 1), features)
    torch.testing.assert_close(with_gradient(PointwiseMaxPool.apply(features), features), expected)


def test_the_encoder_gives_timms_maps():
    torch.manual_seed(0)
    encoder, images = Encoder("resnet18", 3, False, finest_stride=4).eval(), torch.rand(1, 3, 64, 96)
    plain = timm.create_model("resnet18", features_only=True).eval()
    plain.load_state_dict(encoder.body.state_dict())
    expected = plain((images - encoder.mean) / encoder.deviation)[1:]
    torch.testing.assert_close([encoder(images)[stride] for stride in (4, 8, 16, 32)], expected)
