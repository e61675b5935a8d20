"""No pixel of a held-out image trains."""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import dataset_writers as w
from tests.builders import tiny_params
from tests.pictures import exposed, photo, photos, write_set
from unet.config import load_config
from unet.data.dataset import describe_splits
from unet.errors import InputError
from unet.training.distributed import Ranks
from unet.training.run_folder import RunFolder
from unet.workflows.run_builder import build_run

TRAINING = ("train", "valid")
COUNT = 9
PICTURES = [photo(seed, (128, 128)) for seed in range(COUNT)]
COPIES = {"png": 128, "jpg": 128, "webp": 128, "bmp": 160}  # each kind's side


def write_yolo(folder, pictures):
    for name, pixels in pictures.items():
        w.write_image(folder / "images" / name, pixels)
        w.write(folder / "labels" / f"{Path(name).stem}.txt", "0 .5 .5 .3 .3\n")
    w.write(folder / "classes.txt", "cat\n")


def write_layout(root, layout, splits, overlaps):
    """`splits` holds each one's pictures by name. With `overlaps`, training also lists the held-out files."""
    everything = {name: pixels for pictures in splits.values() for name, pixels in pictures.items()}
    listed = {split: dict.fromkeys(pictures) for split, pictures in splits.items() if pictures}
    listed["train"] = dict.fromkeys(everything if overlaps else splits["train"])
    data, params = root / "data", []
    for split, names in listed.items():
        if layout in ("coco folders", "yolo folders"):
            (write_set if layout == "coco folders" else write_yolo)(data / split, {n: everything[n] for n in names})
        elif layout == "lists":
            write_yolo(data, splits[split])
            w.write(data / f"{split}.txt", "".join(f"images/{name}\n" for name in names))
        elif layout == "coco files":
            write_set(data, {name: everything[name] for name in names}, file=f"{split}.json")
        else:  # settings name label files that lie elsewhere, or folders of their own
            place = data if split == "train" else root / {"valid": "second", "test": "third"}[split]
            if layout == "label paths" and split != "train":
                write_set(place, {f"../data/{name}": everything[name] for name in names})
                place /= "annotations.json"
            else:
                write_set(place, {name: everything[name] for name in names})
            params += [f"Data.{split}_path = {place.as_posix()!r}"] if split != "train" else []
    return data, params


def pictures_in(images):
    """Which of PICTURES each image is, by plain correlation."""
    rows = [cv2.resize(np.asarray(image), (16, 16), interpolation=cv2.INTER_AREA).ravel() for image in images]
    rows += [cv2.resize(image, (16, 16), interpolation=cv2.INTER_AREA).ravel() for image in PICTURES]
    correlations = np.corrcoef(rows)[: len(images), len(images) :]
    assert (correlations.max(1) > 0.9).all()
    return set(correlations.argmax(1).tolist())


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    layout=st.sampled_from(["coco folders", "yolo folders", "lists", "coco files", "paths", "label paths"]),
    tested=st.integers(0, 2),
    validated=st.integers(0, 2),
    overlaps=st.booleans(),
    copies=st.lists(
        st.tuples(st.integers(0, COUNT - 1), st.sampled_from(list(COPIES)), st.sampled_from([*TRAINING, "more"])),
        min_size=1,
        max_size=4,
    ),
    seed=st.integers(0, 9),
)
def test_no_held_out_pixels_reach_a_training_batch(layout, tested, validated, overlaps, copies, seed):
    sides = ["test"] * tested + ["valid"] * validated + ["train"] * (COUNT - tested - validated)
    splits = {split: {} for split in ("train", "valid", "test", "more")}
    for index, side in enumerate(sides):
        splits[side][f"p{index}.png"] = PICTURES[index]
    held_out = {index for index, side in enumerate(sides) if side != "train"}
    for number, (index, kind, place) in enumerate(copies):
        splits[place][f"copy{number}.{kind}"] = cv2.resize(PICTURES[index], (COPIES[kind],) * 2)
        held_out |= {index} if place == "valid" else set()
    with tempfile.TemporaryDirectory() as folder:
        root, more = Path(folder), splits.pop("more")
        data, params = write_layout(root, layout, splits, overlaps)
        paths = [data, write_set(root / "more", more)] if more else [data]
        plain = [f"Augmentation.{name} = 0" for name in ("scale", "shift", "splice")]
        plain.append("Augmentation.mirror = 'none'")
        config = load_config([], tiny_params(*params, *plain, f"Experiment.seed = {seed}"), paths)
        run = build_run(config, RunFolder(root / "run"), Ranks(torch.device("cpu")))
        with run.loader:
            batches = [run.loader.batch_at(step)[1] for step in range(2 * run.loader.steps_per_epoch)]
            trained = pictures_in([image for batch in batches for image in batch.images])
            validating = pictures_in([run.cache.get(record).image for record in run.valid])
    assert not trained & (held_out | validating)
    assert trained | validating == set(range(tested, COUNT))  # no test image validates, and nothing else is lost


def test_copies_are_listed_and_their_labels_add_no_class(tmp_path):
    write_set(tmp_path / "set/train", photos(range(6)))
    write_set(tmp_path / "set/test", photos([20, 21], "t"))
    write_set(tmp_path / "guesses", {"a.jpg": photo(20), "b.png": photo(21)}, label="secret")
    for splits in (TRAINING, None):
        dataset = w.load([tmp_path / "set", tmp_path / "guesses"], splits)
        assert dataset.left_out == {
            "guesses/a.jpg": "the same picture as the test image test/t20.png",
            "guesses/b.png": "the same picture as the test image test/t21.png",
        }
        assert dataset.box_classes == ("cat",)
        assert "2 images: guesses/a.jpg" in describe_splits(dataset)[-1]


@pytest.mark.parametrize("labels", ["{", '{"images": []}', None])
def test_what_is_left_out_does_not_depend_on_the_test_labels(tmp_path, labels):
    write_set(tmp_path / "train", photos(range(6)))
    file = write_set(tmp_path / "test", {"t.jpg": photo(0)}) / "annotations.json"
    before = w.load(tmp_path, TRAINING)
    file.write_text(labels) if labels else file.unlink()
    after = w.load(tmp_path, TRAINING)
    assert (w.stems(after), list(after.left_out)) == (w.stems(before), ["train/p0.png"])


def test_a_mistyped_test_path_stops_the_training(tmp_path):
    with pytest.raises(InputError, match=r"does not exist\. Check Data\.test_path"):
        w.load(write_set(tmp_path, photos(range(4))), TRAINING, test_path=str(tmp_path / "tets"))


def test_a_copy_of_all_the_training_images_may_not_test_and_does_not_validate(tmp_path):
    shutil.copytree(write_set(tmp_path / "train", photos(range(5))), tmp_path / "val")
    dataset = w.load(tmp_path, TRAINING)
    assert [record.id for record in w.records(dataset)] == [f"train/p{index}.png" for index in range(5)]
    assert dataset.splits["valid"] and list(dataset.left_out) == [f"val/p{index}.png" for index in range(5)]
    (tmp_path / "val").rename(tmp_path / "test")
    with pytest.raises(InputError, match="only held-out images to train on"):
        w.load(tmp_path, TRAINING)


def test_near_duplicates_stay_on_one_side_of_the_automatic_split(tmp_path):
    write_set(tmp_path, {f"{3 * i + j}.jpg": exposed(photo(i), 0.6 + 0.3 * j) for i in range(20) for j in range(3)})
    train, valid = ({int(stem) // 3 for stem in stems} for stems in w.stems(w.load(tmp_path)).values())
    assert not train & valid and 2 <= len(valid) <= 6


def test_the_users_splits_stand_and_near_duplicates_across_them_are_counted(tmp_path):
    write_set(tmp_path / "train", photos(range(5)))
    write_set(tmp_path / "val", {"a.png": exposed(photo(0), 0.7), "b.png": photo(10)})
    write_set(tmp_path / "test", {f"{seed}.png": exposed(photo(seed), 0.7) for seed in (1, 10, 11)})
    dataset = w.load(tmp_path)
    assert [len(records) for records in dataset.splits.values()] == [5, 2, 3]
    assert dataset.near_duplicates == {"valid": 1, "test": 2}
    assert "1 validation image of 2 with one in training" in w.notes(dataset)
