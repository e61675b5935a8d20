from dataclasses import replace

import pytest
import timm
import torch

from tests.builders import TINY_ENCODER, random_batch, tiny_spec
from unet.errors import InputError
from unet.model.encoder import Encoder
from unet.model.network import JointUNet
from unet.structures.preprocessing import Preprocessing
from unet.structures.text_rows import encode_texts
from unet.tasks import TASKS
from unet.tasks.classifier.head import feature_regions


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"output_stride": 1},
        {"output_stride": 2, "encoder": "test_convnext"},
        {"encoder": "test_efficientnet", "reads_text": False},
        {"mask_classes": ()},
        {"box_classes": ()},
        {"finds_boxes": False},
    ],
    ids=str,
)
def test_every_variant_gives_its_heads_and_trains_every_parameter(changes):
    spec = tiny_spec(**changes)
    model = JointUNet(spec, TASKS)
    outputs = model(random_batch()).heads
    if finder := outputs.get("finder"):
        outputs["finder"] = finder.corners() + finder.score_logits[..., None]
    if classified := outputs.get("classifier"):
        outputs["classifier"] = classified.logits
    shapes = {"masks": (2, 3, 64, 64), "classifier": (2, 8, 2), "finder": (2, 84, 4)}
    assert {name: tensor.shape for name, tensor in outputs.items()} == {name: shapes[name] for name in spec.heads}
    sum(tensor.sum() for tensor in outputs.values()).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


def test_zero_boxes_and_deep_many_channel_images():
    preprocessing = Preprocessing((64, 64), (64, 64), channels=5, bits=16, intensity_range=(9, 60000), detail_gain=50)
    model = JointUNet(tiny_spec(preprocessing=preprocessing), TASKS).eval()
    images = torch.randint(0, 65535, (1, 96, 64, 5)).to(torch.uint16)
    outputs = model(replace(random_batch(1), images=images, boxes=torch.zeros(1, 0, 4), labels=torch.zeros(1, 0)))
    assert outputs.heads["classifier"].logits.shape == (1, 0, 2)
    assert outputs.heads["masks"].isfinite().all()


def test_given_boxes_and_text_reach_the_classifier_only():
    model, batch = JointUNet(tiny_spec(), TASKS).eval(), random_batch()
    before = model(batch)
    for changed in (replace(batch, boxes=batch.boxes + 5), replace(batch, text=batch.text.flip(1))):
        after = model(changed)
        assert torch.equal(after.heads["masks"], before.heads["masks"])
        assert torch.equal(after.heads["finder"].score_logits, before.heads["finder"].score_logits)
        assert not torch.allclose(after.heads["classifier"].logits[:, :3], before.heads["classifier"].logits[:, :3])


def test_padding_changes_no_box_but_a_neighbour_does():
    model, batch = JointUNet(tiny_spec(), TASKS).eval(), random_batch(boxes=3)

    def first(count):
        cut = replace(batch, boxes=batch.boxes[:, :count], labels=batch.labels[:, :count], text=batch.text[:, :count])
        return model(cut).heads["classifier"].logits[:, :2]

    torch.testing.assert_close(first(8), first(3))
    assert not torch.allclose(first(2), first(3), atol=1e-4)


def test_no_text_is_the_same_as_empty_text():
    model, batch = JointUNet(tiny_spec(), TASKS).eval(), random_batch()
    classifier, features = model.heads.classifier, model.features(batch.images)
    empty = torch.tensor(encode_texts([""] * 8)).repeat(2, 1, 1)
    logits = [classifier(features, classifier.queries(batch.boxes, batch.valid, text)) for text in (None, empty)]
    torch.testing.assert_close(*logits)


def test_very_many_boxes_go_by_blocks_with_the_same_logits_and_gradients(monkeypatch):
    model, batch, results = JointUNet(tiny_spec(), TASKS), random_batch(boxes=13, bucket=16), []
    for pairs in (10**6, 200):
        monkeypatch.setattr("unet.tasks.classifier.attention._PAIRS_AT_ONCE", pairs)
        torch.manual_seed(0)
        logits = model(batch).heads["classifier"].logits
        results.append((logits, torch.autograd.grad(logits.square().sum(), list(model.heads.classifier.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("box", "cells"),
    [
        ([0, 0, 8, 8], [0, 0, 1, 1]),
        ([3, 5, 9, 6], [0, 1, 2, 1]),
        ([30, 30, 32, 32], [7, 7, 7, 7]),
        ([-9, -9, 99, 99], [0, 0, 7, 7]),
        ([12, 12, 4, 4], [3, 3, 3, 3]),
        ([float("nan")] * 4, [0, 0, 0, 0]),
    ],
)
def test_pooled_cells_are_those_that_the_box_touches(box, cells):
    boxes = torch.tensor([[box], [box]], dtype=torch.float32)
    assert feature_regions(boxes, 4, 8, 8).tolist() == [[0, *cells], [1, *cells]]


def test_pretrained_weights_load_from_a_file(tmp_path):
    source = timm.create_model(TINY_ENCODER)
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    encoder = Encoder(TINY_ENCODER, 3, str(tmp_path / "weights.pth"))
    assert torch.equal(encoder.body.layer3[0].conv1.weight, source.layer3[0].conv1.weight)


@pytest.mark.parametrize(
    ("name", "pretrained", "setting"),
    [
        ("resnet81", False, "UNet.encoder"),
        ("test_vit", False, "UNet.encoder"),
        ("inception_v3", False, "UNet.encoder"),
        (TINY_ENCODER, "missing.pth", "UNet.pretrained"),
        (TINY_ENCODER, __file__, "UNet.pretrained"),
        (TINY_ENCODER, True, "UNet.pretrained"),  # the tests are offline
    ],
)
def test_an_unusable_encoder_names_the_setting(name, pretrained, setting):
    with pytest.raises(InputError, match=setting):
        Encoder(name, 3, pretrained)


@pytest.mark.parametrize(("stages", "trained"), [(2, {"layer2", "layer3", "layer4"}), (True, set())])
def test_freezing_fixes_weights_and_statistics(stages, trained):
    encoder = Encoder(TINY_ENCODER, 3, False)
    encoder.freeze(stages)
    before = {name: tensor.clone() for name, tensor in encoder.body.state_dict().items()}
    encoder.train()(torch.rand(2, 3, 64, 64))
    moved = {name for name, tensor in encoder.body.state_dict().items() if not torch.equal(tensor, before[name])}
    assert {name.split(".")[0] for name in moved} == trained
    assert {name.split(".")[0] for name, p in encoder.body.named_parameters() if p.requires_grad} == trained


def test_the_model_is_told_of_mirroring_only_in_the_images_that_are_mirrored():
    model, images = JointUNet(tiny_spec(trained_mirrored=True), TASKS).eval(), random_batch().images
    plain, told = model.features(images)[4], model.features(images, torch.tensor([[False, False], [True, False]]))[4]
    assert torch.equal(told[0], plain[0]) and not torch.allclose(told[1], plain[1])
