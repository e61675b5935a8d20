import errno
import html
import threading
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator as ServerAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams import metadata

from unet.reporting import board as board_module
from unet.reporting.board import Board
from unet.reporting.comparison import draw_comparison
from unet.reporting.drawing import class_colours
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Sample
from unet.structures.scores import Confusion, Scores

SCORES = Scores(
    {"miou": 0.5}, {"iou": {"cat": 0.25}}, confusions={"masks": Confusion(("a", "b"), np.eye(2, dtype=np.int64))}
)


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def example(height=16, width=96, found=True, given=True):
    def boxes(label):
        return Boxes.of([width / 4, height / 4, width / 2, height / 2], [label])

    def scored(label):
        return ScoredBoxes(boxes(label), np.ones(1, np.float32), np.ones((1, 4), np.float32))

    sample = Sample("page", np.full((height, width, 3), 255, np.uint8), boxes=boxes(1))
    return sample, Prediction((), tuple("abcd"), None, scored(2) if found else None, scored(3) if given else None)


@pytest.fixture
def warnings(monkeypatch):
    seen = []
    monkeypatch.setattr(board_module.logger, "warning", lambda message, *values: seen.append(message % values))
    return seen


def test_finite_scalars_and_scores_are_readable_while_the_run_goes_on(tmp_path):
    with Board(tmp_path) as board:
        board.scalars({"loss/a": np.float32(2), "loss/b": float("nan"), "loss/c": float("inf")}, 7)
        board.scores(SCORES, 7)
        events = read(tmp_path)
    logged = {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert logged == {"loss/a": [(7, 2)], "metrics/miou": [(7, 0.5)], "per_class_iou/cat": [(7, 0.25)]}


def test_resuming_hides_the_steps_that_are_redone(tmp_path):
    with Board(tmp_path) as board:
        for step in range(5):
            board.scalars({"loss": 1}, step)
    with Board(tmp_path, purge_step=2) as board:
        board.scalars({"loss": 2}, 2)
    assert [event.step for event in ServerAccumulator(str(tmp_path)).Reload().Tensors("loss")] == [0, 1, 2]


def test_config_survives_markdown(tmp_path):
    text = "# comment\nData.path = '<b>*a*</b> é'\n```\n![picture](x.png)"
    with Board(tmp_path) as board:
        board.config(text)
    shown = markdown_to_safe_html(read(tmp_path).Tensors("config")[0].tensor_proto.string_val[0])
    assert shown.count("<") == 4 and html.unescape(shown) == f"<pre><code>{text}\n</code></pre>"


def test_hparams_keep_their_types_and_fix_no_columns_for_other_runs(tmp_path):
    with Board(tmp_path) as board:
        board.hparams({"rate": np.float32(0.5), "size": (3, 4), "flip": True, "epochs": None}, {"score": 0.75})
    events = read(tmp_path)
    contents = events.PluginTagToContent("hparams")
    assert list(contents) == [metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(*contents.values()).hparams
    plain = {name: getattr(value, value.WhichOneof("kind")) for name, value in values.items()}
    assert plain == {"rate": 0.5, "size": "(3, 4)", "flip": True, "epochs": "None"}
    assert events.Scalars("best/score")[0].value == 0.75


def test_pictures_are_written_by_the_time_of_closing(tmp_path):
    with Board(tmp_path) as board:
        board.pictures(SCORES, [example()], 3)
    events = read(tmp_path)
    assert events.Tags()["images"] == ["confusion/masks", "examples/1"]
    (event,) = events.Images("examples/1")
    assert event.step == 3 and Image.open(BytesIO(event.encoded_image_string)).size == (event.width, event.height)


def test_pictures_do_not_wait_for_drawing_and_the_newest_is_kept(tmp_path, monkeypatch):
    drawing, release = threading.Event(), threading.Event()

    def slow(confusion):
        drawing.set()
        assert release.wait(20)
        return np.zeros((2, 2, 3), np.uint8)

    monkeypatch.setattr(board_module, "confusion_plot", slow)
    with Board(tmp_path) as board:
        for step in range(5):
            board.pictures(SCORES, [], step)
            assert drawing.wait(20)
        release.set()
    assert [event.step for event in read(tmp_path).Images("confusion/masks")] == [0, 4]


@pytest.mark.parametrize(
    ("found", "given", "labels"), [(True, True, [1, 2, 3]), (True, False, [1, 2]), (False, True, [1, 3])]
)
def test_a_comparison_has_a_shrunken_panel_for_each_head(found, given, labels):
    picture = draw_comparison(*example(400, 1536, found, given))
    assert picture.shape[1] == len(labels) * 774 - 6
    for panel, label in enumerate(labels):
        columns = np.flatnonzero((picture == class_colours(4)[label]).all(axis=2).any(axis=0)) - panel * 774
        assert (columns.min(), columns.max()) == pytest.approx((192, 384), abs=2)


def test_a_failed_drawing_costs_one_warning_and_nothing_else(tmp_path, warnings):
    sample, prediction = example()
    broken = (Sample("broken", sample.image[..., :0]), prediction)
    with Board(tmp_path) as board:
        board.pictures(SCORES, [broken, broken, example()], 0)
    assert len(warnings) == 1 and "broken" in warnings[0]
    assert "examples/3" in read(tmp_path).Tags()["images"]


def test_a_full_disk_costs_one_warning(tmp_path, monkeypatch, warnings):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    with Board(tmp_path) as board:
        monkeypatch.setattr(board_module.RecordWriter, "flush", full)
        for step in range(50):
            board.scores(SCORES, step)
            board.pictures(SCORES, [], step)
        board.config("text")
        board.hparams({"a": 1}, {"b": 1})
    assert len(warnings) == 1 and "No space left" in warnings[0]


def test_a_folder_that_cannot_be_made_costs_one_warning(tmp_path, warnings):
    (tmp_path / "file").touch()
    with Board(tmp_path / "file" / "events") as board:
        board.scalars({"loss": 1}, 0)
    assert len(warnings) == 1
