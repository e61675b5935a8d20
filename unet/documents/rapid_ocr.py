"""RapidOCR's three models: one finds lines, one tells which way up they are, and one reads them."""

import math
import re
import threading
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.documents.turn import Quads, Turn
from unet.documents.words import Reading
from unet.errors import InputError
from unet.process import without_telemetry
from unet.structures.boxes import MAX_BOXES_PER_IMAGE
from unet.structures.records import Pixels

RAPIDOCR = "rapidocr"
INSTALL_RAPIDOCR = "pip install 'joint-unet[ocr]'"

_LEAST_SIDE, _MOST_PIXELS = 736, 2_800_000  # of the page in which lines are found; they are read at full size
_LINE_HEIGHT, _LEAST_LINE_WIDTH = 48, 64  # of the reading model's input
_LEAST_CONFIDENCE = 0.5  # of a line
_LONG = 3  # a line with this ratio of its sides shows which way it runs
_VOTERS = 12
_WORD_GAP = 10  # between letters, in the reading model's columns, of which six make a line's height
# The model often leaves out the space after a caption. The colon of a time or a URL ends no word.
_WORD = re.compile(r"(?:[^\s:\uff1a]|(?<=\d):(?=\d)|:(?=[/\\]))+[:\uff1a]*|[:\uff1a]+")
_LOADING = threading.Lock()


class _Line(NamedTuple):
    text: str
    confidences: list[float]  # these two have an entry for each character that is no space
    columns: list[int]
    length: float  # in columns


class RapidOcr:
    """Loads its models when they are first needed, as a cache may hold every page."""

    def __init__(self, threads: int = 1) -> None:
        try:
            self.identity: tuple[Any, ...] = (RAPIDOCR, metadata.version("rapidocr"))
        except metadata.PackageNotFoundError as error:
            raise InputError(f"RapidOCR is not installed. Run: {INSTALL_RAPIDOCR}") from error
        self._threads = threads

    @property
    def _models(self) -> dict[str, Any]:
        with _LOADING:
            return _load_models(self._threads)

    def read(self, rgb: Pixels) -> Reading:
        page = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        lines = self._find_lines(page)
        if turn := Turn.of(page.shape[:2], 90 * self._quarter_turns(page, lines)):
            page = turn.image(page)
            lines = self._find_lines(page)
        words = [word for quad in lines for word in _words(*self._read_any_way(page, quad))]
        quads, texts, confidences = zip(*words, strict=True) if words else ((), (), ())
        return Reading(turn.inverse.points(np.reshape(quads, (-1, 4, 2))), texts, confidences)

    def _find_lines(self, page: Pixels) -> Quads:
        size = np.array(page.shape[1::-1])
        scale = min(max(1, _LEAST_SIDE / size.min()), math.sqrt(_MOST_PIXELS / size.prod()))
        scaled = 32 * np.maximum(1, np.round(size * scale / 32)).astype(int)
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        found = self._models["Det"](cv2.resize(page, scaled.tolist(), interpolation=interpolation)).boxes
        return np.reshape(() if found is None else found, (-1, 4, 2)) * (size / scaled)

    def _quarter_turns(self, page: Pixels, lines: Quads) -> int:
        """The longest lines vote. RapidOCR would turn each line by itself, and spoil some on an upright page."""
        widths, heights = _sides(lines)
        sideways = int(heights[heights > _LONG * widths].sum() > widths[widths > _LONG * heights].sum())
        voters = np.argsort(widths - heights if sideways else heights - widths)[:_VOTERS]
        crops = [_crop(page, np.roll(quad, -sideways, 0)) for quad in lines[voters]]
        if not crops:
            return 0
        votes = [score if label == "180" else 1 - score for label, score in self._models["Cls"](crops).cls_res]
        return sideways + 2 * int(np.mean(votes) > (0.5 if sideways else 0.7))

    def _read_any_way(self, page: Pixels, quad: Quads) -> tuple[Quads, _Line]:
        """A tall box may hold text that runs up or down a margin."""
        width, height = _sides(quad)
        ways = [np.roll(quad, shift, 0) for shift in ((0, -1, 1) if height > _LONG * width else (0,))]
        read = [(way, self._read_line(_crop(page, way))) for way in ways]
        return max(read, key=lambda each: round(sum(value**4 for value in each[1].confidences)))

    def _read_line(self, crop: Pixels) -> _Line:
        from rapidocr.ch_ppocr_rec import TextRecInput

        read = self._models["Rec"](TextRecInput([crop], return_word_box=True))
        info = read.word_results[0]
        confidences, columns = (
            [each for word in words for each in word] for words in (info.char_confs, info.word_cols)
        )
        return _Line(read.txts[0], confidences, columns, info.line_txt_len)


@cache
def _load_models(threads: int) -> dict[str, Any]:
    try:
        with without_telemetry():
            import onnxruntime  # noqa: F401 (RapidOCR would import it later)
            import rapidocr
            from rapidocr.main import TextClassifier, TextDetector, TextRecognizer
    except ImportError as error:
        raise InputError(f"RapidOCR cannot be loaded ({error}). Run: {INSTALL_RAPIDOCR}") from error
    settings = {
        "Global.log_level": "error",
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        "Det.limit_type": "max",
        "Det.limit_side_len": math.inf,
        "Det.max_candidates": 2 * MAX_BOXES_PER_IMAGE,
        "Rec.rec_img_shape": [3, _LINE_HEIGHT, _LEAST_LINE_WIDTH],
    }
    config, models = rapidocr.RapidOCR(params=settings).cfg, {}
    config.Rec.font_path = None
    for name, model in {"Det": TextDetector, "Cls": TextClassifier, "Rec": TextRecognizer}.items():
        files = [file for file in metadata.files("rapidocr") or () if file.match(f"*_{name.lower()}_*.onnx")]
        if not (files and Path(files[0].locate()).is_file()):
            raise InputError("RapidOCR's models are missing. Run: pip install --force-reinstall --no-deps rapidocr")
        config[name].model_path = str(files[0].locate())  # without a path, it would download what it misses
        config[name].engine_cfg = config.EngineConfig.onnxruntime
        models[name] = model(config[name])
    return models


def _sides(quads: Quads) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    width, height = (np.linalg.norm(quads[..., end, :] - quads[..., 0, :], axis=-1) for end in (1, 3))
    return width, height


def _crop(page: Pixels, quad: Quads) -> Pixels:
    width, height = (max(1, round(float(side))) for side in _sides(quad))
    target = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    matrix = cv2.getPerspectiveTransform(quad.astype(np.float32), target)
    return cv2.warpPerspective(page, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _words(quad: Quads, line: _Line) -> Iterator[tuple[Quads, str, float]]:
    """Cuts a line where its letters were read. A word is as sure as its least sure letter."""
    if not line.columns or np.mean(line.confidences) < _LEAST_CONFIDENCE:
        return
    letters, centres = "".join(line.text.split()), np.array(line.columns, float)
    steps = np.diff(centres)
    ends = {*np.cumsum([len(word) for word in _WORD.findall(line.text)]), *(np.flatnonzero(steps > _WORD_GAP) + 1)}
    within = np.delete(steps, [end - 1 for end in ends if end < len(letters)])
    half = (within.mean() if len(within) else 4) / 2  # of a letter's width
    between = np.concatenate([[0], centres[:-1] + steps / 2, [line.length]])
    start = 0
    for end in sorted(ends):
        left, right = max(centres[start] - half, between[start]), min(centres[end - 1] + half, between[end])
        shares = np.array([[left], [right], [right], [left]]) / line.length
        word = quad[[0, 0, 3, 3]] * (1 - shares) + quad[[1, 1, 2, 2]] * shares
        yield word, letters[start:end], min(line.confidences[start:end])
        start = end
