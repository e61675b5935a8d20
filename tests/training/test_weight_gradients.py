import copy

import pytest
import torch
from torch import nn

from tests.builders import late_weight_gradients_on
from unet.model.layers import Pointwise
from unet.training.weight_gradients import separate_weight_gradients

pytestmark = pytest.mark.usefixtures("narrow_model")

ON_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.frozen = nn.Conv2d(8, 8, 1, bias=False).requires_grad_(False)
        self.fixed = nn.Linear(1, 1)  # as in frozen features, whose weights are buffers
        for name, weight in list(self.fixed.named_parameters()):
            delattr(self.fixed, name)
            self.fixed.register_buffer(name, weight.detach())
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
        features = self.frozen(self.first(images + self.fixed(images[..., :1])))
        rows = self.others(features + self.twice(self.twice(features).tanh())).permute(0, 2, 3, 1)
        return self.rows(self.rows(rows)).float().square().sum()


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
def test_the_totals_are_torchs_gradients_even_if_the_side_streams_lag(device, half):
    torch.manual_seed(0)
    plain = Network().to(device, memory_format=torch.channels_last)
    separated = copy.deepcopy(plain)
    parameters = {name: each for name, each in separated.named_parameters() if each.requires_grad}
    totals = {name: torch.zeros_like(each) for name, each in parameters.items()}
    rounded = {name: each.detach().bfloat16() for name, each in separated.others.named_parameters("others")}
    separate_weight_gradients(separated, totals, rounded)

    streams = [torch.cuda.Stream(), torch.cuda.Stream()] if device == "cuda" else []
    for images in torch.randn(2, 4, 3, 32, 32, device=device):
        with torch.autocast(device, torch.bfloat16, enabled=half):
            losses = plain(images), separated(images)
        losses[0].backward()
        with late_weight_gradients_on(streams) as reached:
            losses[1].backward()
    for name, each in parameters.items():
        found, expected = totals[name] if name in reached else each.grad, plain.get_parameter(name).grad
        assert (found - expected).norm() <= (0.05 if half else 0.005) * expected.norm()
    assert set(parameters) - reached == {"first.1.weight", "first.1.bias", "others.0.weight", "others.1.weight"}
