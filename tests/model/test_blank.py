from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch

from unet.model.blank import blank_weights


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_nothing_is_drawn_and_loading_gives_the_same_network(name):
    images, reference = torch.rand(1, 3, 160, 160), timm.create_model(name).eval()
    state = torch.get_rng_state()
    with blank_weights():
        model = timm.create_model(name).eval()
        assert torch.equal(torch.get_rng_state(), state)
    model.load_state_dict(reference.state_dict())
    assert torch.equal(model(images), reference(images))


def test_other_threads_and_later_layers_start_at_random():
    with ThreadPoolExecutor(1) as pool, blank_weights():
        assert not torch.nn.Linear(4, 4).weight.any()
        assert pool.submit(torch.nn.Linear, 4, 4).result().weight.all()
    assert torch.nn.Linear(4, 4).weight.all()
