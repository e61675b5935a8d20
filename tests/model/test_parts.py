import torch
import torch.nn.functional as F

from unet.model.attention import BoxAttention
from unet.model.decoder import Level
from unet.model.mask_head import MaskHead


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
