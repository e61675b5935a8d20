import multiprocessing
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.pipeline_samples import SHADE, painted, painted_set, planned
from unet.errors import InputError, RunError
from unet.loading import cache as cache_module
from unet.loading import loader as loader_module
from unet.loading import workers as workers_module
from unet.loading.augmentation import A
from unet.loading.batching import Collator
from unet.loading.cache import SampleCache
from unet.loading.loader import TrainingLoader, plan_workers
from unet.parallel import worker_context
from unet.settings import Augmentation
from unet.tasks import TASKS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, process groups and /dev/shm")


@pytest.fixture
def records(tmp_path):
    return painted_set(tmp_path)


@pytest.fixture
def scans(tmp_path):
    return [painted(tmp_path, f"scan{n}", (200, 240), [[20 * n + 9, 150, 20 * n + 15, 156]], False) for n in range(4)]


@pytest.fixture
def spawning():
    previous = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(previous, force=True)


def make_loader(
    records, transforms=(), gigabytes=1, crops=False, batch_size=2, splice=None, with_masks=True, **options
):
    size = {"image_size": 32, "crop_scale": 1} if crops else {"image_size": 64}
    plan = planned(
        records, augmentation=Augmentation(splice=splice, transforms=transforms), batch_size=batch_size, **size
    )
    cache = SampleCache(records, plan.preprocessing, records[0].image.parent / "cache", gigabytes)
    options = {"seed": 1, "device": "cpu", "workers": 0, **options}
    return TrainingLoader(
        records,
        cache,
        plan,
        Collator(plan.preprocessing, [task.targets for task in TASKS if with_masks or task.name != "masks"]),
        **options,
    )


def take(loader, count, start=0):
    with loader:
        return list(islice(loader.batches(start), count))


def same(steps, others):
    return all(
        ids == other_ids and all(map(torch.equal, batch.tensors().values(), other.tensors().values()))
        for (ids, batch), (other_ids, other) in zip(steps, others, strict=True)
    )


def add_global_noise(image, **params):
    return image + np.uint8(np.random.randint(9) + random.randint(0, 9))


def fail_on_boxes(image, **params):
    if (image == 2 * SHADE).sum() > 100:
        raise ZeroDivisionError("the user's bug")
    return image


def test_an_epoch_shows_every_image_and_wraps_round_to_fill_its_last_batch(records):
    loader = make_loader(records, splice=0)
    ids = [name for names, _ in take(loader, 6) for name in names]
    assert loader.steps_per_epoch == 3
    for epoch in ids[:6], ids[6:]:
        assert sorted(epoch[:5]) == [record.id for record in records] and epoch[5] == epoch[0]
    assert ids[:6] != ids[6:]


def test_pages_are_spliced_with_their_labels(records):
    counts, plain_counts = [], []
    for ids, batch in take(make_loader(records, splice=1), 20):
        counts += (batch.labels >= 0).sum(1).tolist()
        owned = [[int(part[-1]) % 3 for part in name.split(" + ")] for name in ids]
        assert all(count <= upper + lower for count, (upper, lower) in zip(counts[-2:], owned, strict=True))
        plain_counts += [upper for upper, _ in owned]
        for row, column in (batch.labels >= 0).nonzero().tolist():
            x, y = batch.boxes[row, column].view(2, 2).mean(0).int()
            assert batch.targets["masks"][row, y, x] == batch.labels[row, column] + 1
    assert any(spliced > plain for spliced, plain in zip(counts, plain_counts, strict=True))


def test_rows_hold_the_samples_that_the_ids_name(records):
    for ids, batch in take(make_loader(records, splice=0, accumulate=2), 4):
        assert batch.images.shape == (4, 64, 64, 3) and batch.boxes.shape == (4, 8, 4)
        assert (batch.labels >= 0).sum(1).tolist() == [int(name[-1]) % 3 for name in ids]
        for row, column in (batch.labels >= 0).nonzero().tolist():
            x, y = batch.boxes[row, column].view(2, 2).mean(0).int()
            value = batch.labels[row, column] + 1
            assert batch.targets["masks"][row, y, x] == value and batch.images[row, y, x, 0] == SHADE * value
            assert bytes(batch.text[row, column, :5].tolist()).decode() == f"box {value - 1}"


@pytest.mark.parametrize("crops", [False, True])
def test_content_depends_on_seed_and_step_alone(records, scans, crops):
    options = {"records": scans if crops else records, "crops": crops}
    options["transforms"] = [A.HorizontalFlip(), A.GaussNoise(), A.Lambda(image=add_global_noise)]
    expected = take(make_loader(**options), 70 if crops else 12)
    assert same(take(make_loader(**options, workers=2, gigabytes=0), len(expected)), expected)
    assert same(take(make_loader(**options, workers=1), len(expected) - 5, start=5), expected[5:])
    assert same([make_loader(**options).batch_at(step) for step in (9, 2)], [expected[9], expected[2]])
    assert not same(take(make_loader(**options, seed=2), 1), expected[:1])


def test_spawned_workers_give_the_same_batches_and_outlive_early_signals(records, spawning):
    transforms = [A.HorizontalFlip(), A.Lambda(image=add_global_noise)]
    with make_loader(records, transforms, workers=1) as loader:
        stream = loader.batches(0)
        if sys.platform != "win32":
            os.kill(multiprocessing.active_children()[0].pid, signal.SIGTERM)
        assert same(islice(stream, 7), take(make_loader(records, transforms), 7))


@pytest.mark.filterwarnings("ignore:Using lambda")
def test_a_transform_that_cannot_reach_spawned_workers_is_explained(records, spawning):
    with pytest.raises(InputError, match="without lambdas"):
        take(make_loader(records, [A.Lambda(image=lambda image, **params: image)], workers=1), 1)


@pytest.mark.parametrize("crops", [False, True])
def test_ranks_share_out_one_global_batch(records, scans, crops):
    source = scans if crops else records
    ids, whole = make_loader(source, crops=crops, accumulate=2).batch_at(17)
    parts = [make_loader(source, crops=crops, rank=rank, world_size=2).batch_at(17) for rank in range(2)]
    assert parts[0][0] + parts[1][0] == ids
    assert torch.equal(torch.cat([batch.images for _, batch in parts]), whole.images)


def test_global_random_state_is_left_alone(records):
    def states():
        return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().numpy()

    before = states()
    take(make_loader(records, [A.Lambda(image=add_global_noise)]), 2)
    take(make_loader(records, workers=1), 2)
    np.testing.assert_equal(states(), before)


def test_streaming_cuts_many_crops_from_each_decode(scans, monkeypatch):
    decoded, load = [], cache_module.load_sample
    monkeypatch.setattr(cache_module, "load_sample", lambda *args: decoded.append(args[0].id) or load(*args))
    loader = make_loader(scans, crops=True, gigabytes=0, batch_size=8)
    steps = take(loader, loader.steps_per_epoch)
    assert Counter(name for ids, _ in steps for name in ids) == {"scan0": 32, "scan1": 32, "scan2": 32, "scan3": 32}
    assert sorted(decoded) == ["scan0", "scan1", "scan2", "scan3"]
    masks = torch.cat([batch.targets["masks"] for _, batch in steps])
    assert (masks == 1).flatten(1).any(1).float().mean() > 0.5  # by chance, one crop in thirty
    assert masks.max() == 1  # crops stay inside the image


def test_masks_are_left_out_without_a_mask_head(records):
    assert "masks" not in take(make_loader(records, with_masks=False, workers=1), 1)[0][1].targets


@pytest.mark.parametrize("workers", [0, 1])
def test_a_failing_transform_names_the_sample(records, workers):
    with pytest.raises(RunError, match="image2 failed with ZeroDivisionError: the user's bug"):
        take(make_loader(records, [A.Lambda(image=fail_on_boxes)], workers=workers), 3)
    assert not multiprocessing.active_children()


@linux_only
def test_a_dead_worker_is_reported_with_advice(records):
    with make_loader(records, workers=2) as loader:
        stream = loader.batches(0)
        next(stream)
        multiprocessing.active_children()[0].kill()
        with pytest.raises(RunError, match=r"ended by signal 9 .*samples image.*lower Data\.workers"):
            list(islice(stream, 20))
    assert not multiprocessing.active_children()


@linux_only
def test_workers_outlive_stop_signals_and_end_when_the_stream_restarts(records):
    with make_loader(records, workers=1) as loader:
        stream = loader.batches(0)
        (worker,) = multiprocessing.active_children()
        for number in signal.SIGINT, signal.SIGTERM:
            os.kill(worker.pid, number)
            assert len(list(islice(stream, 5))) == 5
        assert same([next(loader.batches(3))], [loader.batch_at(3)])
        assert not worker.is_alive()


@linux_only
def test_workers_that_started_early_serve_only_the_step_that_they_wait_at(records):
    with make_loader(records, workers=1) as loader:
        for started, asked in (2, 2), (2, 3):
            loader.start(started)
            (worker,) = multiprocessing.active_children()
            for _ in range(2):
                assert same([next(loader.batches(asked))], [loader.batch_at(asked)])
                assert worker.is_alive() == (started == asked)
                started = None


ABANDONING_PARENT = """
import multiprocessing, os, pathlib, sys
from tests.loading.test_loader import make_loader, painted_set
records = painted_set(pathlib.Path(sys.argv[1]))
def start():
    global stream
    stream = make_loader(records, workers=2).batches(0)
    next(stream)
    print(len(multiprocessing.active_children()), flush=True)
if os.fork() == 0:
    start()
    os.kill(os.getpid(), 9)
os.wait()
start()
"""


@linux_only
def test_workers_end_with_a_parent_that_is_killed_or_never_closes_them(tmp_path):
    command = [sys.executable, "-c", ABANDONING_PARENT, str(tmp_path)]
    # Workers inherit the pipe, so it closes only when all of them are gone.
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120, cwd=Path(__file__).parents[2])
    assert (result.returncode, result.stdout.split()) == (0, ["2", "2"])


@linux_only
def test_little_shared_memory_falls_back_to_a_file_and_says_so(records, monkeypatch, caplog):
    expected = take(make_loader(records), 4)
    full = SimpleNamespace(f_bavail=0, f_bfree=0, f_blocks=1, f_frsize=4096)
    monkeypatch.setattr(os, "statvfs", lambda path: full)
    assert same(take(make_loader(records, workers=1), 4), expected)
    assert "--shm-size" in caplog.text


@linux_only
def test_no_room_for_the_ring_is_an_error_with_the_cure(records, monkeypatch):
    def refuse(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    with pytest.raises(RunError, match=r"No space left.*--shm-size"):
        take(make_loader(records, workers=1), 1)


def test_huge_batches_get_fewer_workers(records, monkeypatch, caplog):
    monkeypatch.setattr(workers_module, "RING_BYTES", 1)
    with make_loader(records, workers=3) as loader:
        loader.batches(0)
        assert len(multiprocessing.active_children()) == 1 and "not 3" in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("with_masks", [True, False])
def test_batches_reach_the_gpu_unchanged(records, with_masks):
    steps = take(make_loader(records, device="cuda", workers=2, with_masks=with_masks), 30)
    assert all(tensor.is_cuda for tensor in steps[0][1].tensors().values())
    copies = [(ids, batch.map(torch.Tensor.cpu)) for ids, batch in steps]
    assert same(copies, take(make_loader(records, with_masks=with_masks), 30))


@pytest.mark.parametrize(
    ("device", "cpus", "processes", "expected"),
    [("cpu", 2, 1, 0), ("cpu", 32, 1, 2), ("cuda", 2, 1, 1), ("cuda", 16, 1, 12), ("cuda", 16, 4, 3)],
)
def test_workers_are_planned_from_the_usable_cores(monkeypatch, device, cpus, processes, expected):
    monkeypatch.setattr(loader_module, "usable_cpus", lambda: cpus)
    assert plan_workers(torch.device(device), processes) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(("chosen", "used"), [(None, "fork"), ("forkserver", "fork"), ("spawn", "spawn")])
def test_workers_are_forked_unless_the_program_spawns(monkeypatch, chosen, used):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: chosen)
    assert worker_context().get_start_method() == used
