from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.builders import random_batch, take_step, tiny_spec, tiny_step
from tests.language_model import write_language_model
from unet.model.text_encoder import TextEncoder
from unet.structures.text_rows import count_tokens
from unet.tasks.classifier.page_reader import PageReader, fair_lengths, phrase_starts

pytestmark = pytest.mark.usefixtures("narrow_model")

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEXTS = ["date of the invoice", "12", "", "total", "12 12"]
BOXES = torch.tensor([[0, 0, 40, 10], [45, 1, 60, 11], [0, 20, 9, 30], [0, 40, 30, 50], [90, 41, 99, 51.0]])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return TextEncoder.fetch(str(write_language_model(tmp_path_factory.mktemp("language"))), fine_tuned=True)


def read(reader, encoder, texts, boxes, padding=0):
    rows = torch.from_numpy(encoder.encode([*texts, *["total"] * padding], torch.device("cpu")))
    padded = torch.cat([boxes, torch.zeros(padding, 4)])
    return reader(rows[None], padded[None], torch.arange(len(rows))[None] < len(texts))[0, : len(texts)]


def test_rows_hold_the_tokens_and_checkpoints_no_second_copy_of_the_weights(encoder):
    assert count_tokens(encoder.encode([*TEXTS, "12 " * 50], torch.device("cpu"))).tolist() == [4, 1, 0, 1, 2, 32]
    assert encoder.stored["weights"] == {}


def test_one_box_is_read_as_the_language_model_reads_a_sentence(encoder):
    reader = PageReader(encoder, 2, 8).eval()
    states = encoder.network(torch.tensor([[6, 7, 8, 9]]), position_ids=torch.arange(2, 6)[None]).last_hidden_state
    assert torch.allclose(read(reader, encoder, TEXTS[:1], BOXES[:1]), reader.project(states.mean(1)), atol=1e-5)


def test_a_box_is_informed_by_the_others_but_not_by_padding_or_their_order(encoder):
    reader, order = PageReader(encoder, 2, 8).eval(), [3, 1, 4, 0, 2]
    expected = read(reader, encoder, TEXTS, BOXES)
    assert not torch.allclose(read(reader, encoder, ["total", *TEXTS[1:]], BOXES)[1], expected[1], atol=1e-5)
    shuffled = read(reader, encoder, [TEXTS[row] for row in order], BOXES[order], padding=3)
    assert torch.allclose(shuffled, expected[order], atol=1e-5)


def test_a_full_page_is_read_in_bands_from_the_top(encoder):
    reader = PageReader(encoder, 2, 8).eval()
    expected = torch.cat([read(reader, encoder, TEXTS[part], BOXES[part]) for part in (slice(3), slice(3, 5))])
    reader.band = 3
    assert torch.allclose(read(reader, encoder, TEXTS[::-1], BOXES.flip(0), padding=5), expected.flip(0), atol=1e-5)


def test_the_longest_texts_lose_their_ends_first():
    assert fair_lengths(torch.tensor([[32, 3, 0, 30]]), 2).tolist() == [[17, 3, 0, 17]]  # 2 x 3 + 32 tokens


def test_positions_restart_after_a_gap_and_on_each_row():
    corners = np.array([[10 * index, 0, 10 * index + 8, 8] for index in range(7)] + [[99, 0, 110, 8], [0, 9, 8, 17]])
    starts = phrase_starts(torch.tensor(corners[None]).float(), torch.tensor([[1, 2, 3, 1, 1, 1, 1, 1, 1]]))
    assert starts.tolist() == [[0, 1, 3, 6, 7, 8, 9, 0, 0]]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize(("level", "dtype"), [("O0", None), ("O1", "bfloat16"), ("O2", "float16"), ("O3", "bfloat16")])
def test_it_trains_at_its_own_rate_beside_frozen_features_at_every_level(encoder, device, level, dtype):
    spec = tiny_spec(heads=("classifier", "links"), text_encoder_width=16, tokens_per_box=2, foundation="test_vit")
    step = tiny_step(level, dtype, device, spec=spec, text_encoder=encoder, text_learning_rate=0.01, weight_decay=0)
    step.scale.value.clamp_(max=64)
    rows = torch.from_numpy(encoder.encode([*TEXTS, *TEXTS[:3]], torch.device("cpu")))
    batch = replace(random_batch(boxes=5, device=device), text=rows.repeat(2, 1, 1).to(device))
    weight = step.weights.masters["heads.classifier.page.language_model.encoder.layer.0.output.dense.weight"]
    before = weight.clone()
    assert take_step(step, batch).applied and step.graphed == (device == "cuda")
    assert (weight - before).abs().median().item() == pytest.approx(0.01, rel=0.1)  # Adam's first step is its rate
