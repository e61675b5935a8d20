import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import unet
from tests.builders import write_checkpoint
from tests.inference_builders import ColourModel, painted, painted_record, random_model, two_boxes
from unet.cli import main
from unet.errors import RunError
from unet.inference.onnx_check import check_graph
from unet.inference.onnx_graph import OnnxGraph
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing

onnx = pytest.importorskip("onnx")
DOCS = Path(__file__).parents[2] / "docs"
PYTHON_EXAMPLE, ONNX_EXAMPLE = (
    re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)[0]
    for page in ("python.md", "prediction.md")
)


def export(run, out, *options):
    return CliRunner().invoke(main, ["export", str(run), "--out", str(out), *options])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run = write_checkpoint(folder / "runs/invoices", random_model(), score_threshold=0.2)
    painted_record(folder / "page.png", (90, 70), two_boxes(), noise=63)
    result = export(run, folder / "model.onnx")
    assert result.exit_code == 0, result.output
    return folder


def test_the_file_stands_alone_and_names_its_classes(folder):
    exported = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(exported)
    metadata = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert (metadata["box_classes"], metadata["score_threshold"]) == (["plain", "total"], 0.2)
    assert [path.name for path in folder.glob("model*")] == ["model.onnx"]
    assert str(Path(unet.__file__).parent).encode() not in (folder / "model.onnx").read_bytes()


def test_the_documented_examples_agree_without_torch(folder, monkeypatch):
    monkeypatch.chdir(folder)
    save = "np.savez('out.npz', mask=mask, boxes=found_boxes, found=found_names, given=given_names)"
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['torch'] = None\n{ONNX_EXAMPLE}{save}"], check=True)
    exec(PYTHON_EXAMPLE, names := {})
    exported, prediction = np.load("out.npz"), names["prediction"]
    assert len(np.unique(prediction.mask)) > 1 and len(prediction.found.boxes) > 1
    assert (exported["mask"] == prediction.mask).mean() > 0.999
    np.testing.assert_allclose(exported["boxes"], prediction.found.boxes.corners, atol=0.01)
    for kind in "found", "given":
        assert exported[kind].tolist() == [prediction.box_classes[i] for i in getattr(prediction, kind).boxes.labels]


def test_the_documented_tiling_finds_each_object_once(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(ONNX_EXAMPLE, names := {})
    boxes = Boxes.of([(x, y, x + 20, y + 14) for x in (3, 55, 90, 125) for y in (25, 60)], [0, 1] * 4)
    image, true_mask = painted((100, 150), boxes)
    assert names["predict_tiles"](image)[0].shape == true_mask.shape

    graph = OnnxGraph(ColourModel(max_detections=10))
    outputs = graph.model.output_axes
    names["run"] = lambda tile: dict(
        zip(outputs, (part.numpy() for part in graph(torch.from_numpy(tile), torch.zeros(0, 4))), strict=True)
    )
    mask, found = names["predict_tiles"](image)
    np.testing.assert_array_equal(mask, true_mask)
    assert sorted(found.tolist()) == sorted(boxes.corners.tolist())


@pytest.mark.parametrize(
    ("parameter", "place"),
    [("masks.predict", "mask_logits"), ("classifier.text.project.2", "given_"), ("finder.scores", "found_")],
)
def test_the_check_catches_a_graph_that_differs(folder, parameter, place):
    model = random_model()
    model.heads.get_submodule(parameter).bias[0] += 3 if place != "given_" else 30
    with pytest.raises(RunError, match=place):
        check_graph((folder / "model.onnx").read_bytes(), model)


def test_a_tiled_16_bit_model_without_a_classifier_exports(tmp_path):
    preprocessing = Preprocessing((64, 96), None, channels=1, bits=16, intensity_range=(900, 3000), detail_gain=40)
    encoder = "tf_mobilenetv3_small_minimal_100"  # pads by the input's size
    model = random_model(encoder=encoder, preprocessing=preprocessing, box_classes=(), category_ids=())
    run = write_checkpoint(tmp_path, model)
    result = export(run, tmp_path / "new/scan.onnx")
    assert result.exit_code == 0, result.output
    graph = onnx.load(tmp_path / "new/scan.onnx").graph
    assert [each.name for each in (*graph.input, *graph.output)] == [
        "image",
        "mask_logits",
        "found_boxes",
        "found_scores",
    ]


@pytest.mark.parametrize(("name", "cure"), [("model.onnx", "--overwrite"), ("runs/invoices/best.pt", "ends in .onnx")])
def test_existing_files_are_kept(folder, name, cure):
    before = (folder / name).read_bytes()
    result = export(folder / "runs/invoices", folder / name)
    assert (result.exit_code, cure in result.stderr, (folder / name).read_bytes() == before) == (2, True, True)
