import copy

import pytest
import torch
from torch import nn

from tests.builders import late_weight_gradients_on
from unet.model.layers import Pointwise
from unet.training.weight_gradients import COMPILE_OPTIONS, separate_weight_gradients

pytestmark = pytest.mark.usefixtures("narrow_model")

ON_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.frozen = nn.Conv2d(8, 8, 1, bias=False).requires_grad_(False)
        self.twice = nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2, bias=False)
        self.others = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding="same", bias=False),
            nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect", bias=False),
            *(layer for _ in range(3) for layer in (nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.Tanh())),
            nn.Conv2d(8, 6, 1),
            Pointwise(6, 5),
        )
        self.rows = nn.Sequential(nn.Linear(5, 5), nn.ReLU(inplace=True), nn.Linear(5, 5, bias=False))

    def forward(self, images):
        features = self.frozen(self.first(images))
        rows = self.others(features + self.twice(self.twice(features).tanh())).permute(0, 2, 3, 1)
        return self.rows(self.rows(rows)).float().square().sum()


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    ("device", "backend"),
    [
        ("cpu", None),
        ("cpu", "aot_eager"),
        pytest.param("cuda", None, marks=ON_GPU),
        pytest.param("cuda", "inductor", marks=ON_GPU),
    ],
)
def test_the_gradients_are_torchs_even_if_the_side_stream_lags(device, backend, half):
    torch.manual_seed(0)
    plain = Network().to(device, memory_format=torch.channels_last)
    separated = copy.deepcopy(plain)
    rounded = {name: each.detach().bfloat16() for name, each in separated.others.named_parameters("others")}
    separate_weight_gradients(separated, rounded)
    if backend:
        separated.compile(backend=backend, options=COMPILE_OPTIONS if backend == "inductor" else None, fullgraph=True)

    def gradients(model, images, streams):
        with torch.autocast(device, torch.bfloat16, enabled=half):
            loss = model(images)
        with late_weight_gradients_on(streams):
            return torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad])

    side = [torch.cuda.Stream(), torch.cuda.Stream()] if device == "cuda" else []
    for images in torch.randn(2, 4, 3, 32, 32, device=device):  # compiling the first would let the stream catch up
        for found, expected in zip(gradients(separated, images, side), gradients(plain, images, []), strict=True):
            assert (found - expected).norm() <= (0.05 if half else 0.005) * expected.norm()


def test_only_plain_trainable_layers_take_the_operator():
    network = Network()
    separate_weight_gradients(network, {})
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        network(torch.randn(2, 3, 8, 8)).backward()
    calls = sum(event.name == "unet::weight_gradient" for event in profile.events())
    assert calls == 1 + 2 + 5 + 4  # the first, the one used twice, the last five others, and the rows twice
