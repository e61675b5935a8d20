import pytest
import torch
import torch.nn.functional as F

from tests.builders import random_batch, tiny_spec
from unet.model.attention import BoxAttention
from unet.model.decoder import Level
from unet.model.encoder import Encoder
from unet.model.mask_head import MaskHead
from unet.model.unet import JointUNet


def test_a_level_adds_the_skip_to_nearest_upsampling():
    level, coarse, skip = Level(4, 4, 4).eval(), torch.rand(2, 4, 3, 5), torch.rand(2, 4, 6, 10)
    torch.testing.assert_close(level(coarse, skip), level.blend(F.interpolate(coarse, scale_factor=2) + skip))


def test_the_mask_head_is_a_pixel_shuffle():
    head, features = MaskHead(4, 3).eval(), torch.rand(2, 64, 3, 5)
    torch.nn.init.normal_(head.predict.weight)
    torch.testing.assert_close(head({4: features}), F.pixel_shuffle(head.predict(head.hidden(features)), 4))


def test_untrained_heads_look_left_right_up_and_down():
    attention = BoxAttention(16)
    torch.nn.init.zeros_(attention.affinity[-1].weight)
    starts = torch.tensor([[[100.0, 100], [40, 100], [160, 100], [100, 80], [100, 120], [0, 0]]])
    boxes = torch.cat([starts, starts + torch.tensor([50, 10])], -1)
    bias = attention.bias(boxes, torch.ones(1, 1, 6, dtype=torch.bool), torch.float32)
    assert bias[0, :4, 0].argmax(-1).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "skips"),
    [("test_resnet", True), ("test_convnext", True), ("efficientnet_b0", True), ("ese_vovnet19b_dw", False)],
)
def test_skipping_blocks_never_blanks_the_image(name, skips):
    torch.manual_seed(0)
    encoder = Encoder(name, 3, False, 4, dropout=0.2)
    drops = [module for module in encoder.modules() if getattr(module, "drop_prob", 0)]
    assert bool(drops) == skips
    for drop in drops:
        drop.drop_prob = 1
    first, second = encoder.train()(torch.rand(2, 3, 64, 64))[32]
    assert not torch.allclose(first, second, atol=1e-3)


@pytest.mark.parametrize(("reads_text", "share"), [(True, 0.4), (False, 0)])
def test_pages_alone_hide_their_looks_twice_as_often(reads_text, share):
    torch.manual_seed(0)
    classifier, batch = JointUNet(tiny_spec(reads_text=reads_text), dropout=0.2).classifier, random_batch(200)
    features = {4: torch.rand(200, 64, 16, 16, requires_grad=True), 16: torch.rand(200, 128, 4, 4)}
    classifier(features, classifier.queries(batch.boxes, batch.labels >= 0, batch.text)).sum().backward()
    assert (features[4].grad == 0).flatten(1).all(1).float().mean() == pytest.approx(share, abs=0.08)
