"""From polygons to objects, through the commands."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

import unet
from tests.builders import tiny_params, write_checkpoint
from tests.inference_builders import ColourModel, painted_record, random_model, two_boxes
from tests.inference_datasets import unet_command
from unet.config import load_config
from unet.training.distributed import Ranks
from unet.training.run_folder import RunFolder
from unet.workflows import load
from unet.workflows.run_builder import build_run


def write_triangles(folder, count, seed=0, outlined=lambda number: True):
    """Two triangles an image. The last image is clean."""
    rng, coco = (
        np.random.default_rng(seed),
        {"images": [], "annotations": [], "categories": [{"id": 4, "name": "=pit"}]},
    )
    folder.mkdir(parents=True)
    for number in range(count):
        image = rng.integers(0, 40, (64, 64, 3), np.uint8)
        for left in (2, 34) if number < count - 1 else ():
            x, y, side = left + rng.integers(4), rng.integers(2, 34), rng.integers(18, 25)
            polygon = np.array([(x, y), (x + side, y), (x, y + side)])
            cv2.fillPoly(image, [polygon], (250, 200, 90))
            labels = {
                "bbox": np.array([x, y, side, side]).tolist(),
                "segmentation": [polygon.ravel().tolist()] if outlined(number) else [],
            }
            coco["annotations"].append({"image_id": number, "category_id": 4, **labels})
        Image.fromarray(image).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png"})
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    for seed, (split, count) in enumerate({"train": 8, "valid": 4, "test": 4}.items()):
        write_triangles(folder / "data" / split, count, seed)
    params = [
        "Trainer.epochs = 18",
        "Trainer.validate_every = 18",
        "Augmentation.scale = 0.1",
        "UNet.max_detections = 10",
    ]
    result = unet.train(
        [], tiny_params(*params, "Criterion.segmentation_weight = 0"), data=folder / "data", run_dir=folder / "run"
    )
    return folder, result.metrics["best"]


def test_outlines_are_learnt_and_a_metric_that_cannot_fail_is_left_out(trained):
    _, best = trained
    assert best["mask_ap50"] > 0.9 and "box_macro_f1" not in best
    assert best["score"] == pytest.approx((best["ap"] + best["mask_ap"]) / 2)


def test_predict_gives_each_objects_mask_measurements_and_counts(trained, tmp_path):
    folder, _ = trained
    result = unet_command("predict", folder / "run", folder / "data/test", "--out", tmp_path, "--pixel-size", "0.5")
    assert result.exit_code == 0, result.output
    counts = rows_of(tmp_path / "counts.csv")
    assert [(row["image"][-5:], row["count"], row["count_=pit"]) for row in counts] == [
        (f"{number}.png", count, count) for number, count in enumerate("2220")
    ]
    annotations, objects = (
        json.loads((tmp_path / "predictions.json").read_text())["annotations"],
        rows_of(tmp_path / "objects.csv"),
    )
    for annotation, row in zip(annotations, objects, strict=True):
        assert annotation["area"] == coco_mask.area(annotation["segmentation"]) == 4 * float(row["area"])
        assert 0.35 < annotation["area"] / np.prod(annotation["bbox"][2:]) < 0.7  # a triangle, and not its box
        pixels = np.array(Image.open(tmp_path / row["image"]))[coco_mask.decode(annotation["segmentation"]) > 0]
        assert row["class"] == "'=pit" and float(row["mean_intensity"]) == pytest.approx(pixels.mean(), abs=0.01)
    model = unet.load(folder / "run")
    found = model.predict(folder / "data/test/0.png").found
    np.testing.assert_array_equal(found.masks[0], coco_mask.decode(annotations[0]["segmentation"]))
    given = model.predict(folder / "data/test/0.png", found.boxes.corners).given
    np.testing.assert_array_equal(np.array(given.masks), np.array(found.masks))
    assert model.predict(folder / "data/test/0.png", min_area=1000).found.masks == []


def test_evaluate_scores_what_is_deployed_and_chooses_a_threshold_on_validation(trained, tmp_path):
    folder, _ = trained

    def scores(*options):
        result = unet_command("evaluate", folder / "run", "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    usual = scores("--out", tmp_path)
    assert [usual[name] for name in ("object_recall", "count_error", "image_recall", "false_alarm_rate")] == [
        1,
        0,
        1,
        0,
    ]
    assert "<polyline" in (tmp_path / "report.html").read_text("utf-8")
    for option in (["--threshold", "1"], ["--min-area", "1000"]):
        assert (scores(*option)["object_recall"], scores(*option)["count_error"]) == (0, 1.5)
    chosen = scores("--target-recall", "0.5")
    assert chosen["split"] == "test"
    at, above = (scores("--split", "valid", "--threshold", chosen["threshold"] + more) for more in (0, 1e-4))
    assert at["object_recall"] == 0.5 > above["object_recall"]
    result = unet_command("evaluate", folder / "run", "--target-recall", "0.9", "--min-area", "1000")
    assert result.exit_code == 2 and "the most is 0." in result.stderr


def test_a_clean_image_with_a_false_alarm_ranks_among_the_worst(trained, tmp_path):
    data = write_triangles(tmp_path / "data", 3, seed=7)
    coco = json.loads((data / "annotations.json").read_text())
    (data / "annotations.json").write_text(json.dumps(coco | {"annotations": coco["annotations"][:2]}))
    assert unet_command("evaluate", trained[0] / "run", "--data", data, "--out", tmp_path / "out").exit_code == 0
    assert [row["image"] for row in rows_of(tmp_path / "out/images.csv")] == ["1.png", "0.png", "2.png"]


@pytest.mark.parametrize(
    ("outlined", "weight", "has_head"), [(range(12), 1, True), (range(12), 0, False), ([], 1, False), ([3], 1, False)]
)
def test_the_head_needs_enough_outlines_and_a_weight(tmp_path, outlined, weight, has_head):
    data = write_triangles(tmp_path / "data", 12, outlined=outlined.__contains__)
    config = load_config([], tiny_params(f"Criterion.instance_weight = {weight}"), data)
    run = build_run(config, RunFolder(tmp_path / "run"), Ranks(torch.device("cpu")))
    assert ("instances" in run.spec.heads) == has_head


def test_a_model_with_only_masks_gives_its_regions(tmp_path, monkeypatch):
    changes = {"box_classes": (), "finds_boxes": False}
    run, opened = write_checkpoint(tmp_path / "run", random_model(**changes)), load.open_run
    monkeypatch.setattr(load, "open_run", lambda run: replace(opened(run), model=ColourModel(**changes)))
    painted_record(tmp_path / "a.png", (64, 64), two_boxes())
    assert unet_command("predict", run, tmp_path / "a.png", "--out", tmp_path / "out").exit_code == 0
    objects = [
        (row["class"], float(row["area"]), float(row["centroid_x"])) for row in rows_of(tmp_path / "out/objects.csv")
    ]
    assert sorted(objects) == [("left", 240, 14), ("right", 288, 38)]
    assert list(rows_of(tmp_path / "out/counts.csv")[0].items())[2:] == [
        ("count", "2"),
        ("count_left", "1"),
        ("count_right", "1"),
    ]


def test_the_documented_blending_of_the_onnx_outputs_gives_predicts_masks(trained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, page = trained[0], (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names := {"np": np, "cv2": cv2})
    result = unet_command("export", folder / "run", "--out", tmp_path / "model.onnx")
    assert result.exit_code == 0, result.output
    image = np.asarray(Image.open(folder / "data/test/1.png"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {"image": image, "boxes": np.zeros((0, 4), np.float32)}
    bases, regions, blends = session.run(["object_bases", "found_regions", "found_blends"], inputs)
    exported = [names["object_mask"](bases, regions[row], blends[row]) for row in range(2)]
    assert (np.array(exported) != np.array(unet.load(folder / "run").predict(image).found.masks)).sum() <= 2
