"""Building blocks that several parts share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unet.model.fusion import fused


def is_exporting() -> bool:
    """torch 2.11 says so while it compiles, too."""
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


class ConvBlock(nn.Sequential):
    """A convolution, its BatchNorm and a ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        convolution, norm, activation = self
        if type(activation) is nn.ReLU and (functions := fused(norm)):
            return functions.batch_norm(convolution(input), norm, relu=True)
        return activation(norm(convolution(input)))


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1) -> ConvBlock:
    return ConvBlock(
        nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def standardised(images: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """In one pass over the images."""
    return torch.addcmul(-mean / deviation, images, 1 / deviation)


class Pointwise(nn.Conv2d):
    """A 1 x 1 convolution. On a GPU, only a matrix product adds its bias without another pass."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cuda:
            return super().forward(input)
        return F.linear(input.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def shuffled_predictor(inputs: int, outputs: int, factor: int) -> nn.Conv2d:
    """The layer before `pixel_shuffle`. A cell's pixels start out alike, or they would show as a checkerboard."""
    layer = Pointwise(inputs, outputs * factor**2)
    for parameter in layer.parameters():
        parameter.data = parameter.data[:: factor**2].repeat_interleave(factor**2, 0)
    return layer


def pixel_shuffle(cells: Tensor, factor: int) -> Tensor:
    """As torch's, which on a GPU makes a second copy in each direction to stay channels-last."""
    if cells.is_cpu and not is_exporting():
        return F.pixel_shuffle(cells, factor)
    count, channels, height, width = cells.shape
    channels //= factor**2
    pixels = cells.permute(0, 2, 3, 1).reshape(count, height, width, channels, factor, factor)
    pixels = pixels.permute(0, 1, 4, 2, 5, 3)  # B x rows x factor x columns x factor x channels
    return pixels.reshape(count, height * factor, width * factor, channels).permute(0, 3, 1, 2)
