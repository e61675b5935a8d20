"""Weights that are damaged, or are another model's, never load."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.builders import TINY_ENCODER, write_checkpoint
from tests.inference_builders import random_model
from unet.errors import InputError
from unet.model.checkpoints import read_checkpoint
from unet.model.encoder import Encoder
from unet.settings import Config, UNet
from unet.workflows.path_settings import with_absolute_paths

pytestmark = pytest.mark.usefixtures("narrow_model")


@pytest.mark.parametrize("name", ["test_efficientnet", "mobilenetv3_small_050", "hrnet_w18_small"])
def test_a_pretrained_file_must_hold_every_weight(name, tmp_path):
    weights, path = timm.create_model(name).state_dict(), tmp_path / "weights.pth"
    torch.save(weights, path)
    loaded = Encoder(name, 3, str(path)).body.state_dict()
    torch.testing.assert_close(loaded, {key: weights[key] for key in loaded}, rtol=0, atol=0)

    for wrong in ({"other.weight": torch.ones(1)}, dict(list(weights.items())[1:])):
        torch.save(wrong, path)
        with pytest.raises(InputError, match=rf"UNet\.pretrained.*has no {next(iter(weights))}"):
            Encoder(name, 3, str(path))


def test_a_link_to_pretrained_weights_keeps_its_suffix(tmp_path, monkeypatch):
    """As in the Hugging Face cache."""
    monkeypatch.chdir(tmp_path)
    save_file(timm.create_model(TINY_ENCODER).state_dict(), "blob")
    (tmp_path / "model.safetensors").symlink_to("blob")
    config = with_absolute_paths(Config(unet=UNet(pretrained="model.safetensors")))
    assert config.unet.pretrained == (tmp_path / "model.safetensors").as_posix()


def test_a_checkpoint_with_zeroed_bytes_is_refused(tmp_path):
    model, path = random_model(), tmp_path / "best.pt"
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        write_checkpoint(tmp_path, model)
    torch.testing.assert_close(read_checkpoint(path)["model"], model.state_dict(), rtol=0, atol=0)

    largest = max(model.heads.classifier.parameters(), key=torch.numel).detach().numpy().tobytes()[: 2**16]
    path.write_bytes(path.read_bytes().replace(largest, bytes(len(largest))))
    assert torch.load(path).keys() >= {"model", "spec"}  # torch alone does not notice
    with pytest.raises(InputError, match=r"best\.pt is damaged"):
        read_checkpoint(path)
