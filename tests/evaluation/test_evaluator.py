import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from tests.builders import tiny_criterion
from tests.inference_builders import ColourModel, painted_record, random_model, two_boxes
from unet.evaluation.evaluator import Evaluator
from unet.evaluation.metrics import Metrics
from unet.imaging.canvas import load_sample
from unet.inference.predictor import Predictor
from unet.loading.batching import Collator
from unet.model.criterion import loss_terms
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Truth
from unet.tasks import TASKS

pytestmark = pytest.mark.usefixtures("narrow_model")

CPU = torch.device("cpu")
FIELD_METRICS = {
    "field_precision",
    "field_recall",
    "field_f1",
    "document_accuracy",
    "value_accuracy",
    "value_accuracy_exact",
}
PERFECT = dict.fromkeys(["miou", "foreground_miou", "box_accuracy", "box_macro_f1", "ap", "ap50", *FIELD_METRICS], 1)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    sizes = [(64, 64), (128, 96), (56, 120), (64, 60), (90, 200)]
    records = [painted_record(folder / f"{i}.png", size, two_boxes(i), noise=63) for i, size in enumerate(sizes)]
    return [*records[:3], replace(records[3], boxes=None), replace(records[4], mask=None)]


@pytest.fixture(scope="module")
def model():
    return random_model()


def evaluator(records, model, **options):
    return Evaluator(records, partial(load_sample, preprocessing=model.spec.preprocessing), model.spec, CPU, **options)


def run(evaluator, *arguments, **options):
    return evaluator.summarise(evaluator.measure(*arguments, **options))


def assert_same(first, second):
    assert first.scores.metrics == pytest.approx(second.scores.metrics, abs=1e-4)
    assert first.losses == pytest.approx(second.losses, abs=1e-4, rel=1e-4)


def test_a_perfect_model_scores_one_at_the_original_size(tmp_path):
    model = ColourModel()
    records = [painted_record(tmp_path / f"{side}.png", (side, 128), two_boxes(side // 8)) for side in (64, 128)]
    evaluation = run(evaluator(records, model), model, 2)
    assert evaluation.scores.metrics == pytest.approx(PERFECT, abs=0.02)
    assert evaluation.scores.confusions["masks"].counts.sum() == (64 + 128) * 128
    assert (evaluation.finite, evaluation.losses) == (True, {})


def test_a_perfect_model_scores_one_on_tiles(tmp_path):
    model = ColourModel(preprocessing=Preprocessing((64, 64), None), max_detections=3)
    specks = [(x, y, x + 5, y + 6) for x in range(10, 200, 50) for y in (100, 155)]
    boxes = Boxes.of([(20, 20, 190, 80), *specks], [0] + [1] * len(specks))
    evaluation = run(evaluator([painted_record(tmp_path / "scan.png", (170, 210), boxes)], model), model, 5)
    assert evaluation.scores.metrics == dict.fromkeys(PERFECT.keys() - FIELD_METRICS, 1)


def test_scores_are_those_of_the_predictor_under_plain_metrics(records, model):
    predictor, metrics = Predictor(model, 0, CPU), Metrics(model.tasks, model.spec)
    for record in records:
        given = () if record.boxes is None else (record.boxes.corners, record.boxes.texts)
        metrics.add(Truth.of(record), predictor.predict(record.image, *given))
    assert run(evaluator(records, model), model, 4).scores.metrics == pytest.approx(metrics.scores().metrics, abs=1e-4)


def test_the_loss_is_the_training_loss_of_the_whole_split(records, model):
    criterion, collate = tiny_criterion(model), Collator(model.spec.preprocessing, [task.targets for task in TASKS])
    batch = collate([load_sample(record, model.spec.preprocessing) for record in records], (64, 64), 8)
    expected = loss_terms(criterion.sums(model(batch).heads, batch), criterion.totals(batch))
    losses = run(evaluator(records, model), model, 2, criterion).losses
    assert list(losses.values()) == pytest.approx(expected.tolist(), rel=1e-5)


@pytest.mark.parametrize("preprocessing", [Preprocessing((32, 64), (96, 96)), Preprocessing((64, 64), None)])
def test_neither_batch_size_nor_streaming_changes_the_result(records, preprocessing):
    model = random_model(preprocessing=preprocessing)
    streamed = run(evaluator(records, model, kept_bytes=150_000), model, 1, tiny_criterion(model))
    assert_same(streamed, run(evaluator(records, model), model, 8, tiny_criterion(model)))


def test_threads_that_score_beside_a_gpu_change_nothing(records, model, monkeypatch):
    arguments = model, 2, tiny_criterion(model), 3
    expected = run(evaluator(records, model), *arguments)
    monkeypatch.setattr("unet.evaluation.evaluator.overlaps", lambda device: True)
    threaded = run(evaluator(records, model), *arguments)
    assert (threaded.scores.metrics, threaded.losses) == (expected.scores.metrics, expected.losses)
    assert [sample.id for sample, _ in threaded.examples] == [sample.id for sample, _ in expected.examples]


def test_kept_images_are_loaded_once_and_the_rest_each_time(records, model):
    loaded = []

    def load(record):
        loaded.append(record.id)
        return load_sample(record, model.spec.preprocessing)

    validation = Evaluator(records, load, model.spec, CPU, kept_bytes=90_000)
    run(validation, model, 2)
    run(validation, model, 2)
    assert [loaded.count(record.id) for record in records] == [1, 1, 2, 2, 2]


@pytest.mark.parametrize("world_size", [2, 7])
def test_ranks_count_each_image_once(records, model, world_size):
    parts = []
    ranks = [
        evaluator(records, model, gather=lambda _: pickle.loads(pickle.dumps(parts)), rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    parts += [rank.measure(model, 2, tiny_criterion(model)) for rank in ranks]
    assert_same(ranks[-1].summarise(parts[-1]), run(evaluator(records, model), model, 2, tiny_criterion(model)))


def test_a_failed_run_leaves_nothing_behind(records, model, monkeypatch):
    validation, dense, calls = evaluator(records, model), model.features, iter(range(99))

    def fails_once(images, mirrored=None):
        if next(calls) == 1:
            raise torch.OutOfMemoryError
        return dense(images)

    monkeypatch.setattr(model, "features", fails_once)
    with pytest.raises(torch.OutOfMemoryError):
        run(validation, model, 4, tiny_criterion(model))
    assert_same(
        run(validation, model, 2, tiny_criterion(model)),
        run(evaluator(records, model), model, 4, tiny_criterion(model)),
    )


@pytest.mark.parametrize(
    "part", ["decoder", "heads.masks", "heads.finder.scores", "heads.finder.sides", "heads.classifier"]
)
def test_a_non_finite_model_is_flagged(records, part):
    model = random_model()
    next(model.get_submodule(part).parameters()).fill_(torch.nan)
    assert not run(evaluator(records[:2], model), model, 2, examples=1).finite


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"mask_classes": ()}, {"box_accuracy", "box_macro_f1", "ap", "ap50", *FIELD_METRICS}),
        ({"box_classes": ()}, {"miou", "foreground_miou", "ap", "ap50"}),
        ({"finds_boxes": False, "box_classes": ()}, {"miou", "foreground_miou"}),
    ],
)
def test_only_the_metrics_of_present_heads_appear(records, changes, names):
    model = random_model(**changes)
    evaluation = run(evaluator(records, model), model, 4, tiny_criterion(model), examples=1)
    assert (evaluation.scores.metrics.keys(), evaluation.finite) == (names, True)


def test_examples_are_small_and_line_up(tmp_path):
    model = ColourModel(preprocessing=Preprocessing((64, 1536), (64, 1536)))
    record = painted_record(tmp_path / "wide.png", (64, 1536), two_boxes())
    [(truth, prediction)] = run(evaluator([record], model), model, 1, examples=3).examples
    assert truth.image.shape == (32, 768, 3)
    np.testing.assert_array_equal(prediction.mask, truth.mask)
    for boxes in truth.boxes, prediction.found.boxes, prediction.given.boxes:
        np.testing.assert_allclose(boxes.corners, two_boxes().corners / 2)
