import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image

from tests.inference_builders import ColourModel, painted
from unet.documents.word_files.matching import WordFiles
from unet.inference import lanes
from unet.inference.options import Options
from unet.inference.predictor import Predictor
from unet.inference.tiling import batch_tiles, in_groups
from unet.structures.boxes import Boxes
from unet.workflows.results.page_result import PageWorker


@pytest.fixture
def model():
    return Predictor(ColourModel(), 0.5, torch.device("cpu"))


def scene(left, size=(64, 64)):
    return painted(size, Boxes.of([(left, 8, left + 12, 20)], [1]))


def prepared(model, image):
    return model.preparer.prepare(model, "a", image, None)


def test_merging_in_another_thread_keeps_each_tile_with_its_image(model, monkeypatch):
    monkeypatch.setattr("unet.inference.driver.overlaps", lambda _: True)
    model.batch_size, scenes = 3, [scene(left, (64, 64 + 2 * left)) for left in range(0, 60, 6)]
    predictions = model.predict_many((image for image, _ in scenes), tile_scale=1)
    for prediction, (_, mask) in zip(predictions, scenes, strict=True):
        np.testing.assert_array_equal(prediction.mask, mask)
        assert prediction.found.boxes.corners[:, 0].tolist() == [mask.any(0).argmax()]


def test_a_gpus_batch_is_filled_up_with_rows_that_give_no_result(model, monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **rest: empty(*shape, **rest))
    images = [prepared(model, scene(left)[0]) for left in range(9)]
    batches = list(batch_tiles(images, model.model, 6, for_gpu=True))
    assert [len(each.batch.images) for each in batches] == [6, 4]
    results = model.engine(Options()).results(batches)
    assert [each.prediction().found.boxes.corners[0, 0] for each in results] == list(range(9))


def test_a_kept_prediction_lets_go_of_its_batch(model):
    images = [prepared(model, scene(left)[0]) for left in (3, 9)]
    _, result = model.engine(Options()).results(model.batches(images))
    shared, own = (answer.rest[1]["found_boxes"] for answer in (result.answer, result.answer.alone()))
    assert len(shared) == 2 and not np.shares_memory(shared, own)
    assert result.prediction().found.boxes.corners.tolist() == [[9, 8, 21, 20]]


def test_the_pages_of_a_file_share_batches_and_keep_their_order(model, tmp_path):
    first, *others = (Image.fromarray(scene(left)[0]) for left in range(5))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    model.batch_size, batches, features = 3, [], model.model.features
    model.model.features = lambda images, mirrored: batches.append(len(images)) or features(images)
    pages = model.predict_pages(tmp_path / "a.tif", ocr="none")
    assert [each.found.boxes.corners[0, 0] for each in pages] == list(range(5)) and batches == [3, 2]


def test_large_images_go_in_smaller_groups(model, monkeypatch):
    monkeypatch.setattr("unet.inference.tiling._GROUP_PIXELS", 2 * 100 * 100)
    images = [prepared(model, scene(0, (side, side))[0]) for side in [40] * 8 + [100] * 4]
    assert [len(group) for group in in_groups(images, 8, lambda image: image)] == [8, 2, 2]


def test_only_two_lanes_write_huge_images_at_once(model, monkeypatch):
    monkeypatch.setattr(lanes, "_ROOM_BYTES", 1)
    image, writing, counts, two = prepared(model, scene(0)[0]), [], [], threading.Barrier(2, timeout=60)

    def work(host, pages):
        host.predictions([image], Options())
        writing.append(1)
        two.wait()
        threading.Event().wait(0.05)
        counts.append(len(writing))
        two.wait()
        writing.pop()

    list(lanes.map_in_lanes(model, work, [[]] * 4, 4, in_processes=False))
    assert counts == [2] * 4


def test_a_key_is_granted_so_many_times_among_all_threads_and_copies(model):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda scale: model.tiled(scale).claim("key", 2), [None, 1] * 8)) == 2


def test_a_spawned_process_can_be_sent_its_work_without_the_model(model, tmp_path):
    (tmp_path / "a.tsv").touch()
    words = WordFiles(tmp_path, [tmp_path / "a.png"])
    sent = pickle.dumps(PageWorker(model.preparer, model.extractor, words, "", Options(), None, 1, str))
    assert b"ColourModel" not in sent and pickle.loads(sent).preparer.preprocessing == model.preprocessing
