"""Our kernel against torch's AdamW. Without a GPU, Triton's interpreter runs it."""

import copy

import pytest
import torch
from torch import nn

from unet import settings
from unet.model.fusion import fusing
from unet.training.optimizers import GuardedOptimizer
from unet.training.weights import _padded_size, _views

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
OPTIONS = settings.Optimizer(learning_rate=0.01, encoder_learning_rate=0.002, weight_decay=0.5)


def started():
    torch.manual_seed(0)
    like = {
        "encoder.weight": torch.randn(9, 15, 3, 3).to(memory_format=torch.channels_last),
        "encoder.bias": torch.randn(9),
        "head.weight": torch.randn(7, 10),
    }
    values, gradients = (torch.zeros(_padded_size(like.values()), device=DEVICE) for _ in range(2))
    masters = {name: nn.Parameter(view.copy_(like[name])) for name, view in _views(values, like).items()}
    for name, view in _views(gradients, like).items():
        masters[name].grad = view
    return GuardedOptimizer(masters, gradients, OPTIONS), list(masters.values())


def test_steps_skips_and_state_are_torchs_through_a_resume():
    results = []
    for is_fused in (True, False):
        optimizer, masters = started()
        for index, good in enumerate([True, False, True, True, True]):
            for master in masters:
                master.grad.copy_(torch.randn(master.shape) if good else torch.tensor(torch.nan))
            optimizer.set_rate(1 / (1 + index))
            with fusing(is_fused):
                optimizer.step(torch.tensor(good, device=DEVICE), torch.tensor(4.0, device=DEVICE))
            if index == 2:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        assert bool(optimizer._fused) == is_fused
        results.append((masters, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results)
    assert results[0][1][0]["step"] == 4
