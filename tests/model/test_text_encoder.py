import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from transformers import AutoModel, AutoTokenizer

import unet
from tests.builders import CLASSIFIER_ONLY, tiny_params, tiny_spec
from tests.language_model import WIDTH, write_language_model
from unet.cli import main
from unet.errors import InputError
from unet.model import text_encoder
from unet.model.checkpoints import describe_run, write_checkpoint
from unet.model.fine_tuning import start_from
from unet.model.network import JointUNet
from unet.model.text_encoder import TextEncoder
from unet.settings import Data
from unet.structures.text_rows import TEXT_BYTES, TextTable, encode_texts
from unet.tasks import TASKS

pytestmark = pytest.mark.usefixtures("quick_runs")

CPU = torch.device("cpu")
TEXTS = ["total", "", "date of the invoice", "  ", "12"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_language_model(tmp_path_factory.mktemp("language"))


@pytest.fixture(scope="module")
def encoder(folder):
    return TextEncoder.fetch(str(folder))


def test_a_meaning_is_the_direction_of_its_own_tokens_mean(folder, encoder):
    network, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    rows = encoder.encode(TEXTS, CPU)
    np.testing.assert_array_equal(rows[:, :TEXT_BYTES], encode_texts(TEXTS))
    for text, row in zip(TEXTS, rows[:, TEXT_BYTES:].view(np.int8), strict=True):
        mean = network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach().numpy()
        expected = mean / np.linalg.norm(mean) * WIDTH**0.5 * bool(text.strip())
        np.testing.assert_allclose(row / 32, expected, atol=0.02)


def test_no_text_long_text_and_broken_text_all_encode(encoder):
    assert encoder.encode([], CPU).shape == (0, TEXT_BYTES + WIDTH)
    long, longer, broken = encoder.encode(["total " * 100, "total " * 100_000, "\ud800"], CPU)
    np.testing.assert_array_equal(long, longer)
    assert broken[TEXT_BYTES:].any()


def test_the_table_encodes_each_text_once():
    seen = []
    table = TextTable(["b", "a", "b"], lambda texts: seen.extend(texts) or encode_texts(texts))
    np.testing.assert_array_equal(table(["b", "b", "a"]), encode_texts(["b", "b", "a"]))
    assert seen == ["a", "b"] and table([]).shape == (0, TEXT_BYTES)


def test_the_model_reads_meanings_as_signed_values():
    embedding = JointUNet(tiny_spec(text_encoder_width=2), TASKS).eval().heads.classifier.text
    text = torch.zeros(1, 2, TEXT_BYTES + 2, dtype=torch.uint8)
    text[0, 1, TEXT_BYTES:] = torch.tensor([64, -16], dtype=torch.int8).view(torch.uint8)
    blank, meant = embedding(text, torch.ones(1, 2))[0]
    torch.testing.assert_close(meant - blank, embedding.encoded[1].weight @ torch.tensor([2, -0.5]) / 2)


def test_a_run_resumes_predicts_and_exports_without_the_original(invoices, tmp_path):
    folder, run = write_language_model(tmp_path / "language"), tmp_path / "run"
    params = tiny_params(f"UNet.text_encoder = {str(folder)!r}", "Data.workers = 1", *CLASSIFIER_ONLY)
    unet.train([], params, data=invoices, run_dir=run)
    shutil.rmtree(folder)
    best = unet.train([], ["Trainer.epochs = 3"], run_dir=run, resume=True).metrics["best"]
    scores = json.loads(CliRunner().invoke(main, ["evaluate", str(run), "--json", "--device", "cpu"]).stdout)
    assert scores["box_accuracy"] == pytest.approx(best["box_accuracy"], abs=0.02)

    predictor = unet.load(shutil.copy(run / "best.pt", tmp_path), "cpu")
    image, boxes = np.zeros((64, 48, 3), np.uint8), np.float32([[4, 8, 24, 20]])
    expected = predictor.predict(image, boxes, ["total"]).given.probabilities
    assert CliRunner().invoke(main, ["export", str(run), "--out", str(tmp_path / "model.onnx")]).exit_code == 0
    session, text = onnxruntime.InferenceSession(tmp_path / "model.onnx"), predictor.model.encode_texts(["total"])
    np.testing.assert_allclose(
        session.run(None, {"image": image, "boxes": boxes, "text": text})[-1], expected, atol=1e-4
    )
    text[:, TEXT_BYTES:] = 0
    assert abs(session.run(None, {"image": image, "boxes": boxes, "text": text})[-1] - expected).max() > 1e-3


@pytest.mark.parametrize("seed", [0, 1])
def test_fine_tuning_keeps_meanings_for_the_same_encoder_alone(encoder, tmp_path, seed):
    spec = tiny_spec(text_encoder_width=WIDTH)
    old = JointUNet(spec, TASKS, text_encoder=encoder)
    stored = {"model": old.state_dict(), "text_encoder": encoder.stored, "settings": {"UNet.text_encoder": "old"}}
    write_checkpoint(tmp_path / "best.pt", describe_run(spec, Data(), 0, {}) | stored)
    new = JointUNet(spec, TASKS, text_encoder=TextEncoder.fetch(str(write_language_model(tmp_path / "language", seed))))
    start_from(new, str(tmp_path))
    assert torch.equal(new.heads.classifier.text.trigrams.weight, old.heads.classifier.text.trigrams.weight)
    assert torch.equal(new.heads.classifier.text.encoded[1].weight, old.heads.classifier.text.encoded[1].weight) == (
        seed == 0
    )


def test_what_is_no_language_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"(?s)Cannot use UNet\.text_encoder = .*BERT-like"):
        TextEncoder.fetch(str(tmp_path))


def test_the_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setattr(text_encoder, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"joint-unet\[text\]"):
        TextEncoder.fetch(str(folder))
