import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner

import unet
from tests.builders import ALL_HEADS, write_checkpoint
from tests.inference_builders import ColourModel, painted, painted_record, random_model, two_boxes
from tests.language_model import WIDTH, write_language_model
from unet.cli import main
from unet.errors import RunError
from unet.inference.onnx_check import check_graph, compare, probe, probes
from unet.inference.onnx_graph import OnnxGraph, Shapes
from unet.model.text_encoder import TextEncoder
from unet.structures.boxes import Boxes
from unet.structures.preprocessing import Preprocessing
from unet.workflows.export import export_onnx, trace

onnx = pytest.importorskip("onnx")
OPENVINO_PYTHON = os.environ.get("OPENVINO_PYTHON")
needs_openvino = pytest.mark.skipif(not OPENVINO_PYTHON, reason="needs OPENVINO_PYTHON, as .ci/run sets it")
# The operators of our graphs, all of which TensorRT 10.15 lists as supported.
PORTABLE = """
Abs Add And ArgMin AveragePool Cast Ceil Clip Concat ConstantOfShape Conv Cos CumSum Div Equal Expand Floor
Gather GatherElements GatherND Gelu Greater GreaterOrEqual GridSample Identity LayerNormalization Less LessOrEqual Log
MatMul Max MaxPool Min Mod Mul Neg NonMaxSuppression NonZero Not Or Pad Pow Range Reciprocal ReduceMax ReduceMin
ReduceSum Relu Reshape Resize Round ScatterElements ScatterND Shape Sigmoid Sign Sin Slice Softmax Split Sqrt Squeeze
Sub TopK Transpose Unsqueeze Where"""
# Around a runtime's example. It ends the process before any use of the network.
RUNNER = """import os, pickle, sys
sys.addaudithook(lambda event, _: event in ("socket.getaddrinfo", "socket.connect", "urllib.Request") and os._exit(9))
{example}
cases, outputs = pickle.load(sys.stdin.buffer)
pickle.dump([[each.copy() for each in infer(inputs, outputs)] for inputs in cases], sys.stdout.buffer)"""


def example(word, page="export.md"):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    return next(code for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if word in code)


def shapes_in(file):
    graph = onnx.load(file).graph
    tensors = {each.name: each.type.tensor_type for each in (*graph.input, *graph.output)}
    return {name: [side.dim_param or side.dim_value for side in each.shape.dim] for name, each in tensors.items()}


def assert_runs_in(runtime, graph, folder, home):
    """By the documented example, against torch."""
    cases = probes(graph)
    arrays = [{name: tensor.numpy() for name, tensor in inputs.items()} for inputs in cases]
    python = OPENVINO_PYTHON if runtime == "openvino" else sys.executable
    code = example("openvino") if runtime == "openvino" else "import cv2\n" + example("cv2.dnn")
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"HOME": str(home)}
    home.mkdir()
    answer = subprocess.check_output(
        [python, "-c", RUNNER.format(example=code)],
        input=pickle.dumps((arrays, list(graph.output_axes))),
        cwd=folder,
        env=environment,
    )
    assert not any(home.iterdir())  # telemetry would keep its id there
    for inputs, outputs in zip(cases, pickle.loads(answer), strict=True):
        assert max((gaps := compare(graph, inputs, outputs)).values()) < 1e-3, gaps


def export(run, out, *options):
    return CliRunner().invoke(main, ["export", str(run), "--out", str(out), *options])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run = write_checkpoint(folder / "runs/mine", random_model(), score_threshold=0.2)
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


def test_the_default_file_keeps_its_shapes_and_uses_portable_operators(folder):
    assert shapes_in(folder / "model.onnx") == {
        "image": ["height", "width", 3],
        "boxes": ["given", 4],
        "text": ["given", 64],
        "mask_logits": [3, "height", "width"],
        "found_boxes": ["found", 4],
        "found_scores": ["found"],
        "found_probabilities": ["found", 2],
        "given_probabilities": ["given", 2],
    }
    assert {node.op_type for node in onnx.load(folder / "model.onnx").graph.node} <= set(PORTABLE.split())


@pytest.mark.parametrize("runtime", ["opencv", pytest.param("openvino", marks=needs_openvino)])
def test_other_runtimes_agree_with_torch(folder, tmp_path, runtime):
    assert_runs_in(runtime, OnnxGraph(random_model()), folder, tmp_path / "home")


@needs_openvino
def test_every_part_runs_with_fixed_shapes_in_openvino_and_opencv(tmp_path):
    encoder = TextEncoder.fetch(str(write_language_model(tmp_path / "language")), fine_tuned=True)
    model = random_model(encoder, heads=ALL_HEADS, foundation="test_vit", text_encoder_width=WIDTH, tokens_per_box=2)
    shapes = Shapes(2, (50, 90), 6)
    export_onnx(SimpleNamespace(model=model, score_threshold=0.2), tmp_path / "model.onnx", shapes)
    assert all(isinstance(side, int) for shape in shapes_in(tmp_path / "model.onnx").values() for side in shape)
    operators = {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert operators <= set(PORTABLE.split()) - {"NonZero"}
    for runtime in "openvino", "opencv":
        assert_runs_in(runtime, OnnxGraph(model, shapes), tmp_path, tmp_path / runtime)


def test_images_and_rows_of_padding_in_a_batch_do_not_affect_each_other():
    model = random_model(heads=ALL_HEADS)
    graph = OnnxGraph(model, Shapes(2, (50, 90), 6))
    inputs = probe(graph, 1, (1, 1), 1)
    assert inputs["boxes"].any(2).sum(1).tolist() == [6, 3]
    together = dict(zip(graph.output_axes, graph(**inputs), strict=True))
    alone = OnnxGraph(model)(inputs["image"][1], inputs["boxes"][1, :3], inputs["text"][1, :3])
    for (name, batched), expected in zip(together.items(), alone, strict=True):
        torch.testing.assert_close(batched[1, : len(expected)], expected, atol=0.05, rtol=0, msg=name)
    torch.testing.assert_close(together["given_probabilities"][1, :3], alone[4])


def test_our_translations_give_what_torch_does():
    class Steps(torch.nn.Module):
        def forward(self, table, values):
            resized = F.interpolate(table, values.shape, mode="bicubic", antialias=True)
            return resized, (values > 0).cumsum(1).clamp(1, 3), values.nan_to_num()

    torch.manual_seed(0)
    table, values = torch.randn(1, 2, 7, 9), torch.randn(3, 20)  # it shrinks one way, and grows the other
    values[0, :2] = torch.tensor([torch.nan, -torch.inf])
    exported = trace(Steps(), (table, torch.zeros(5, 6)), dynamic_shapes=({}, {0: "rows", 1: "columns"}))
    session = pytest.importorskip("onnxruntime").InferenceSession(exported.SerializeToString())
    arrays = session.run(None, {"table": table.numpy(), "values": values.numpy()})
    torch.testing.assert_close(tuple(map(torch.from_numpy, arrays)), Steps()(table, values))


def test_the_documented_examples_agree_without_torch(folder, monkeypatch):
    monkeypatch.chdir(folder)
    save = "np.savez('out.npz', mask=mask, boxes=found_boxes, found=found_names, given=given_names)"
    code = f"import sys; sys.modules['torch'] = None\n{example('onnxruntime')}{save}"
    subprocess.run([sys.executable, "-c", code], check=True)
    exec(example("", "python.md"), names := {})
    exported, prediction = np.load("out.npz"), names["prediction"]
    assert len(np.unique(prediction.mask)) > 1 and len(prediction.found.boxes) > 1
    assert (exported["mask"] == prediction.mask).mean() > 0.999
    np.testing.assert_allclose(exported["boxes"], prediction.found.boxes.corners, atol=0.01)
    for kind in "found", "given":
        assert exported[kind].tolist() == [prediction.box_classes[i] for i in getattr(prediction, kind).boxes.labels]


def test_the_documented_tiling_finds_each_object_once(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(example("onnxruntime") + example("def predict_tiles"), names := {})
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
        check_graph((folder / "model.onnx").read_bytes(), OnnxGraph(model))


def test_a_tiled_16_bit_model_without_a_classifier_exports_for_any_batch(tmp_path):
    preprocessing = Preprocessing((64, 96), None, channels=1, bits=16, intensity_range=(900, 3000), detail_gain=40)
    encoder = "tf_mobilenetv3_small_minimal_100"  # pads by the input's size
    model = random_model(encoder=encoder, preprocessing=preprocessing, box_classes=(), category_ids=())
    run = write_checkpoint(tmp_path, model)
    result = export(run, tmp_path / "new/scan.onnx", "--batch", "any")
    assert result.exit_code == 0, result.output
    assert shapes_in(tmp_path / "new/scan.onnx") == {
        "image": ["batch", "height", "width", 1],
        "mask_logits": ["batch", 3, "height", "width"],
        "found_boxes": ["batch", 100, 4],
        "found_scores": ["batch", 100],
    }


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--batch 0", "'any'"),
        ("--size 640", "480x640"),
        ("--size 0x64", "480x640"),
        ("--batch 9 --size 2000x2000", "Lower --batch"),
        ("--batch 4 --boxes 2501", "at most 2,500"),
    ],
)
def test_impossible_shapes_are_refused(folder, tmp_path, options, cure):
    result = export(folder / "runs/mine", tmp_path / "model.onnx", *options.split())
    assert (result.exit_code, cure in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


def test_a_model_of_given_boxes_alone_needs_some(tmp_path):
    run = write_checkpoint(tmp_path, random_model(heads=("classifier",)))
    result = export(run, tmp_path / "model.onnx", "--boxes", "0")
    assert (result.exit_code, "1 or more" in result.stderr) == (2, True)


@pytest.mark.parametrize(("name", "cure"), [("model.onnx", "--overwrite"), ("runs/mine/best.pt", "ends in .onnx")])
def test_existing_files_are_kept(folder, name, cure):
    before = (folder / name).read_bytes()
    result = export(folder / "runs/mine", folder / name)
    assert (result.exit_code, cure in result.stderr, (folder / name).read_bytes() == before) == (2, True, True)
