from math import log

import pytest
import torch
import torch.nn.functional as F

from tests.builders import random_batch, tiny_spec
from unet.model.decoder import Level
from unet.model.encoder import Encoder
from unet.model.fine_tuning import inherited_fields
from unet.model.network import JointUNet
from unet.settings import Fields
from unet.structures.text_rows import encode_texts
from unet.tasks import TASKS
from unet.tasks.classifier.attention import BoxAttention, Layout
from unet.tasks.masks.head import MaskHead
from unet.tasks.masks.sampling import as_image


def test_a_level_adds_the_skip_to_nearest_upsampling():
    level, coarse, skip = Level(4, 4, 4).eval(), torch.rand(2, 4, 3, 5), torch.rand(2, 4, 6, 10)
    torch.testing.assert_close(level(coarse, skip), level.blend(F.interpolate(coarse, scale_factor=2) + skip))


def test_the_mask_head_is_a_pixel_shuffle():
    head, features = MaskHead(4, ("a", "b", "c")).eval(), torch.rand(2, 64, 3, 5)
    torch.nn.init.normal_(head.predict.weight)
    torch.testing.assert_close(head({4: features}), F.pixel_shuffle(head.predict(head.hidden(features)), 4))


def test_untrained_heads_look_left_right_up_and_down():
    attention = BoxAttention(16)
    attention.describe = torch.nn.Identity()
    torch.nn.init.zeros_(attention.affinity[-1].weight)
    starts = torch.tensor([[[100.0, 100], [40, 100], [160, 100], [100, 80], [100, 120], [0, 0]]])
    boxes = torch.cat([starts, starts + torch.tensor([50, 10])], -1)
    layout, surroundings = attention.lay_out(Layout(boxes, torch.ones(1, 6, dtype=torch.bool)))
    assert layout.bias[0, :4, 0].argmax(-1).tolist() == [1, 2, 3, 4]
    offsets = torch.tensor([[-log(7), 0], [log(7), 0], [0, -log(3)], [0, log(3)]])  # 6 and 2 line heights away
    torch.testing.assert_close(surroundings[0, 0].view(8, 8)[:4, :2], offsets, atol=0.25, rtol=0)


def test_a_box_learns_where_its_visible_neighbours_lie_and_a_lone_box_learns_nothing():
    attention = BoxAttention(16)
    attention.describe = torch.nn.Identity()
    # The second box lies three line heights right of the first, and is twice as high. Only the first is visible.
    boxes = torch.tensor([[[0.0, 0, 20, 10], [30, 0, 50, 20], [5, 5, 9, 9]]])
    _, surroundings = attention.lay_out(Layout(boxes, torch.tensor([[True, False, False]])))
    distances = [log(2.5), 0, log(2.5), log(1.5)]
    assert surroundings[0, 0].tolist() == [0] * 64
    assert surroundings[0, 1].tolist() == pytest.approx(([-each for each in distances] + distances) * 8, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "ends", "measures"),
    [
        ("Tax 12 B:", b"A:", [log(10) / 2, log(3), 2 / 9, 2 / 9, log(90 / 9) / 2]),
        ("é", b"xx", [log(3) / 2, 0, 0, 0, log(90 / 2) / 2]),
        ("7" * 64 + "a", b"00", [log(65) / 2, 0, 0, 1, log(90 / 64) / 2]),
        ("a\0:", b"a:", [log(3) / 2, 0, 0, 0, log(90 / 2) / 2]),
        ("", b"\0\0", [0] * 5),
    ],
)
def test_the_outline_of_a_text(text, ends, measures):
    classifier, seen = JointUNet(tiny_spec(), TASKS).heads.classifier.eval(), []
    classifier.text.outline.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    box = torch.tensor([[[10.0, 0, 100, 12]]])
    classifier.queries(box, torch.tensor([[True]]), torch.tensor(encode_texts([text]))[None])
    outline = seen[0][0, 0]
    assert outline[:-5].view(2, -1).nonzero().tolist() == [[0, ends[0]], [1, ends[1]]]
    assert outline[-5:].tolist() == pytest.approx(measures)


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
def test_pages_alone_hide_their_pixels_twice_as_often(reads_text, share):
    torch.manual_seed(0)
    classifier, batch = (
        JointUNet(tiny_spec(reads_text=reads_text), TASKS, dropout=0.2).heads.classifier,
        random_batch(200),
    )
    features = {4: torch.rand(200, 64, 16, 16, requires_grad=True), 16: torch.rand(200, 128, 4, 4)}
    classifier(features, classifier.queries(batch.boxes, batch.labels >= 0, batch.text)).logits.sum().backward()
    assert (features[4].grad == 0).flatten(1).all(1).float().mean() == pytest.approx(share, abs=0.08)


def test_the_queries_compile_as_one_graph():
    classifier, batch = JointUNet(tiny_spec(), TASKS).heads.classifier, random_batch(2)
    tokens = []
    for queries in (classifier.queries, torch.compile(classifier.queries, fullgraph=True, backend="eager")):
        torch.manual_seed(0)
        tokens.append(queries(batch.boxes, batch.labels >= 0, batch.text).tokens)
    torch.testing.assert_close(*tokens)


def test_fine_tuning_keeps_the_types_and_tables_of_the_classes_that_remain():
    earlier = tiny_spec(
        field_types={"total": "amount", "due": "date", "gone": "date"},
        field_rows={"items": ["gone", "total"], "notes": ["gone"]},
    )
    fields = inherited_fields(Fields(types={"due": ".*"}), earlier, ["total", "due"])
    assert fields == Fields({"total": "amount", "due": ".*"}, {"items": ["total"]})
    assert inherited_fields(Fields(), tiny_spec(), ["total"]) == Fields()


@pytest.mark.parametrize(("stride", "step"), [(4, 3), (4, 5), (2, 3), (1, 3), (2, 5)])
@pytest.mark.parametrize("size", [(8, 16), (24, 7)])
def test_training_gets_exactly_the_sampled_mask_logits(stride, step, size):
    torch.manual_seed(0)
    whole, sampled = (MaskHead(stride, ("", "a", "b"), each).double() for each in (1, step))
    torch.nn.init.normal_(whole.predict.weight), torch.nn.init.normal_(whole.predict.bias)
    sampled.load_state_dict(whole.state_dict())
    features = {stride: torch.randn(2, whole.predict.in_channels, *size).double()}
    expected = whole(features)[..., ::step, ::step]
    torch.testing.assert_close(as_image(sampled(features), expected[:, 0], step), expected)
    assert sampled.eval()(features).shape[2:] == (size[0] * stride, size[1] * stride)
