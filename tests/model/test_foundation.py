import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import unet
from tests.builders import random_batch, take_step, tiny_params, tiny_spec, tiny_step
from tests.pipeline_samples import planned
from unet.config import load_config
from unet.data.dataset import load_dataset
from unet.errors import InputError
from unet.model import pretrained
from unet.model.decoder import WIDTHS
from unet.model.encoder import Encoder
from unet.model.foundation import DEFAULT_FOUNDATION, FrozenTransformer, fetch_weights
from unet.model.network import JointUNet
from unet.structures.preprocessing import Preprocessing
from unet.tasks import TASKS
from unet.training.run_plan import plan_model

pytestmark = pytest.mark.usefixtures("quick_runs")

VIT = "test_vit"


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("foundation") / "model.safetensors"
    save_file(timm.create_model(VIT).state_dict(), path)
    return path.as_posix()


def test_the_last_features_are_timms_own(weights_file):
    images, weights = torch.randn(2, 3, 64, 96), fetch_weights(VIT, weights_file)
    reference = timm.create_model(VIT, num_classes=0, dynamic_img_size=True).eval()
    reference.load_state_dict(weights)
    expected = reference.forward_features(images)[:, 1:].transpose(1, 2).unflatten(2, (4, 6))
    torch.testing.assert_close(FrozenTransformer(VIT, weights).train()(images)[:, -reference.embed_dim :], expected)


@pytest.mark.parametrize(("channels", "bits"), [(1, 8), (2, 16), (6, 16)])
def test_any_image_reaches_the_frozen_features(channels, bits):
    shape = Preprocessing((64, 64), (64, 64), channels=channels, bits=bits, intensity_range=(0, 2**bits - 1))
    model = JointUNet(tiny_spec(foundation=VIT, preprocessing=shape), TASKS).eval()
    features = model.features(torch.randint(0, 2**bits, (2, 64, 96, channels)))
    assert features[32].shape == (2, WIDTHS[32], 2, 3) and not torch.equal(*features[32])
    assert max(model.encoder.strides) == 8


@pytest.mark.parametrize("level", ["O1", "O2", "O3"])
def test_a_step_changes_nothing_that_is_frozen(level):
    step = tiny_step(level, "bfloat16", spec=tiny_spec(foundation=VIT))
    frozen = step.weights.model.foundation.frozen
    before = [tensor.clone() for tensor in frozen.buffers()]
    assert take_step(step, random_batch()).applied
    assert all(map(torch.equal, before, frozen.buffers()))
    assert not any(name.startswith("foundation.frozen") for name in step.average_state())


def test_best_stands_alone_and_last_shares_one_copy_of_the_weights(invoices, weights_file, tmp_path):
    own = shutil.copy(weights_file, tmp_path)
    params = tiny_params(f"UNet.foundation = '{VIT}'", f"UNet.foundation_weights = {own!r}", "Trainer.epochs = 1")
    unet.train([], params, data=invoices, run_dir=tmp_path / "run")
    (tmp_path / "model.safetensors").unlink()
    unet.train([], ["Trainer.epochs = 2"], run_dir=tmp_path / "run", resume=True)
    best, last = (shutil.copy(tmp_path / "run" / name, tmp_path) for name in ("best.pt", "last.pt"))
    assert {tensor.dtype for tensor in torch.load(best)["foundation"].values()} == {torch.float16}
    loaded = unet.load(best, "cpu").model.foundation.frozen.body.patch_embed.proj.weight
    assert torch.equal(loaded, fetch_weights(VIT, weights_file)["patch_embed.proj.weight"].float())
    with pytest.raises(InputError, match=r"foundation\.pt beside it"):
        unet.load(last)


@pytest.mark.parametrize(
    ("varied", "param", "expected"),
    [
        (True, "UNet.pretrained = True", DEFAULT_FOUNDATION),
        (True, "UNet.pretrained = False", ""),
        (True, "UNet.pretrained = 'mine.pt'", ""),
        (True, "UNet.encoder = 'resnet18'", ""),
        (True, "UNet.foundation = False", ""),
        (False, "UNet.foundation = None", ""),
        (False, "UNet.foundation = True", DEFAULT_FOUNDATION),
    ],
)
def test_the_plan_takes_frozen_features_for_varied_scenes_alone(varied, param, expected, tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for index in range(6):
        cells = 4 if varied else 64
        pixels = np.kron(rng.integers(0, 256, (cells, cells, 3)), np.ones((64 // cells, 64 // cells, 1)))
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"images/{index}.png")
        Image.fromarray(np.tri(64, dtype=np.uint8)).save(tmp_path / f"masks/{index}.png")
    config = load_config(params=[param], data=tmp_path)
    dataset = load_dataset(config.data, 0, ("train", "valid"))
    plan = planned(dataset.splits["train"])
    assert plan_model(config, dataset, plan).foundation == expected
    assert plan.augmentation.mirror == ("horizontal" if varied else "both")


@pytest.mark.parametrize("name", ["resnet18", "vit_tiniest"])
def test_only_a_plain_transformer_is_a_foundation(name):
    with pytest.raises(InputError, match=r"UNet\.foundation .* not a plain vision transformer"):
        FrozenTransformer(name, None)


def test_cached_weights_are_read_without_the_hub(weights_file, monkeypatch):
    monkeypatch.setattr(pretrained, "try_to_load_from_cache", lambda repository, file: weights_file)
    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", lambda *_, **__: pytest.fail("asked the hub"))
    torch.testing.assert_close(fetch_weights(VIT, None), fetch_weights(VIT, weights_file), rtol=0, atol=0)


def test_a_swin_encoder_takes_any_size():
    levels = Encoder("swin_tiny_patch4_window7_224", 1, False, coarsest_stride=8)(torch.rand(1, 1, 96, 160))
    assert {stride: level.shape[1:] for stride, level in levels.items()} == {4: (96, 24, 40), 8: (192, 12, 20)}
