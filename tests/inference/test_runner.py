import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import nms

from tests.builders import ALL_HEADS, random_batch
from tests.inference_builders import random_model
from unet.inference.runner import Runner
from unet.model.deployed import deployed
from unet.tasks.finder.decoding import NMS_IOU, suppress_in_fixed_shapes

CPU, LIMITS = torch.device("cpu"), torch.full((2, 4), 64.0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("encoder", ["resnet18", "test_resnet", "test_efficientnet"])
def test_folding_changes_neither_the_features_nor_the_original(encoder, narrow_model):
    model, images = random_model(encoder=encoder), random_batch().images
    before, folded = copy.deepcopy(model.state_dict()), deployed(model, torch.float32)
    torch.testing.assert_close(folded.features(images), model.features(images), rtol=1e-3, atol=1e-3)
    assert encoder != "resnet18" or not any(isinstance(each, torch.nn.BatchNorm2d) for each in folded.modules())
    deployed(model, torch.float16)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_an_encoder_with_constants_runs_in_half_precision(narrow_model):
    model, images = random_model(encoder="resnetblur18"), random_batch().images
    halved, expected = deployed(model, torch.float16).features(images)[4], model.features(images)[4]
    assert halved.dtype == torch.float16 and (halved - expected).abs().mean() < 0.05 * expected.abs().mean()


def test_a_copy_leaves_behind_what_was_built_for_speed(narrow_model):
    runner, batch = Runner(random_model(), CPU), random_batch()
    expected = runner(batch, LIMITS, 0.3).tensors
    runner._replays["kind"] = lambda: None  # as on a GPU
    stored = pickle.dumps(runner)
    assert len(stored) < 1.1 * len(pickle.dumps(runner.model))
    torch.testing.assert_close(pickle.loads(stored)(batch, LIMITS, 0.3).tensors, expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**31), st.integers(1, 12), st.floats(0.05, 0.95))
def test_suppression_in_fixed_shapes_is_torchvisions_or_says_that_it_is_not(seed, rows, least):
    generator = torch.Generator().manual_seed(seed)
    starts = torch.rand(40, 2, generator=generator) * 12
    corners, scores = torch.cat([starts, starts + 20], 1), torch.rand(40, generator=generator).sort(descending=True)[0]
    expected = nms(corners[scores >= least], scores[scores >= least], NMS_IOU)
    places, kept, overflow = suppress_in_fixed_shapes(corners[None], scores[None], least, rows)
    if not overflow:
        assert places[kept > 0].tolist() == expected.tolist()
    assert overflow == (len(expected) > rows or (scores >= least).sum() > 10 * rows)


def test_a_long_chain_of_overlapping_boxes_is_reported():
    corners = torch.tensor([[2.0 * step, 0, 2 * step + 10, 10] for step in range(20)])
    assert suppress_in_fixed_shapes(corners[None], torch.linspace(1, 0.5, 20)[None], 0.3, 32)[2]


def test_a_batch_that_overflows_in_half_precision_is_run_again_in_float32(monkeypatch, narrow_model):
    model, batch = random_model(), random_batch()
    model.heads.masks.predict.bias[0] = 1e6
    expected = Runner(model, CPU)(batch, LIMITS, 0.3)
    monkeypatch.setattr("unet.inference.runner.native_half_types", lambda device: (torch.float16,))
    decoded = Runner(model, CPU)(batch, LIMITS, 0.3)
    assert decoded.finite
    torch.testing.assert_close(decoded.tensors["mask_logits"], expected.tensors["mask_logits"], rtol=1e-3, atol=1e-3)


def test_a_layer_that_cannot_run_in_half_precision_costs_one_warning(monkeypatch, log):
    model, batch = random_model(), random_batch()
    model.decoder.context.register_forward_hook(lambda module, inputs, output: output @ torch.eye(2))
    expected = Runner(model, CPU)(batch, LIMITS, 0.3).tensors["mask_logits"]
    monkeypatch.setattr("unet.inference.runner.native_half_types", lambda device: (torch.float16,))
    runner = Runner(model, CPU)
    for _ in range(2):
        torch.testing.assert_close(runner(batch, LIMITS, 0.3).tensors["mask_logits"], expected, rtol=1e-3, atol=1e-3)
    assert len(set(log.records)) == 1 and "goes on in float32" in log.text


@needs_gpu
def test_a_graph_gives_the_eager_answers_to_each_batch_and_keeps_them():
    device = torch.device("cuda", 0)
    model = random_model(heads=ALL_HEADS, max_detections=40).to(device)
    model.heads.finder.sides.bias.view(4, -1)[:, 3:] = -9  # small boxes, which form no long chains
    model.heads.finder.scores.bias.fill_(-1)
    graphed, eager, batches = Runner(model, device, graphs=True), Runner(model, device), []
    batches += [random_batch(seed=seed) for seed in range(8)]
    answers = [graphed(batch, LIMITS, 0.3) for batch in batches]
    assert answers[0].outputs is not None and answers[-1].outputs is None
    assert answers[-1].tensors["found_scores"].any()
    for batch, answer in zip(batches, answers, strict=True):
        for name, expected in eager(batch, LIMITS, 0.3).tensors.items():
            if name in ("mask_logits", "found_scores", "given_probabilities", "link_probabilities"):
                torch.testing.assert_close(answer.tensors[name][:, : expected.shape[1]], expected, rtol=0, atol=0.02)
