"""A run's TensorBoard log.

Events are written here and not by torch's SummaryWriter, whose own thread dies with a traceback on a full disk, and
whose hparams hide every key that the first run of a sweep lacks.
"""

import logging
import math
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from numbers import Real
from pathlib import Path
from typing import Any, Self

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from unet.reporting.captions import Picture
from unet.reporting.comparison import draw_comparison
from unet.reporting.plots import confusion_plot
from unet.reporting.tables import printable
from unet.structures.prediction import Prediction
from unet.structures.records import Sample
from unet.structures.scores import Scores

logger = logging.getLogger(__name__)

_REST_PER_SECOND_DRAWN = 20  # drawing competes with the training step for the interpreter lock

Examples = Sequence[tuple[Sample, Prediction]]


class Board:
    """Writes a run's events. A failed write or drawing warns once, and training goes on.

    `purge_step` hides what an earlier, interrupted run logged from that step on.
    """

    def __init__(self, folder: Path, purge_step: int | None = None) -> None:
        self._folder = folder
        self._records: RecordWriter | None = None
        self._warned = threading.Lock()
        self._waiting: deque[tuple[Scores, Examples, int]] = deque(maxlen=1)
        self._wake, self._closing = threading.Event(), threading.Event()
        self._painter = threading.Thread(target=self._paint_until_closed, name="tensorboard-pictures", daemon=True)
        self._painter.start()
        with self._warn_on_error("write its events"):
            folder.mkdir(parents=True, exist_ok=True)
            self._records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("xb"))
        self._write(file_version="brain.Event:2")
        if purge_step is not None:
            for _ in range(2):  # TensorBoard takes only a second start for a restart
                self._write(step=purge_step, session_log=SessionLog(status=SessionLog.START))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for the last pictures."""
        self._closing.set()
        self._wake.set()
        self._painter.join()
        self._close_file()

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        finite = {tag: float(value) for tag, value in values.items() if math.isfinite(value)}
        self._add((Summary.Value(tag=tag, simple_value=value) for tag, value in finite.items()), step)

    def scores(self, scores: Scores, step: int) -> None:
        values = {f"metrics/{name}": value for name, value in scores.metrics.items()}
        for metric, classes in scores.per_class.items():
            values |= {f"per_class_{metric}/{name}": value for name, value in classes.items()}
        self.scalars(values, step)

    def pictures(self, scores: Scores, examples: Examples, step: int) -> None:
        """Queues pictures for another thread to draw. The arrays must not change afterwards.

        When calls come faster than they are drawn, the newest replaces the one that waits. The last is always drawn.
        """
        self._waiting.append((scores, tuple(examples), step))
        self._wake.set()

    def config(self, text: str) -> None:
        fence = "`" * (3 + max(map(len, re.findall("`+", text)), default=0))
        self._add(text_pb("config", f"{fence}\n{text}\n{fence}".encode(errors="replace")).value, 0)

    def hparams(self, settings: Mapping[str, object], metrics: Mapping[str, float]) -> None:
        """The metrics are logged under `best/`, which sorts them into the HParams tab's first columns."""
        # With no list of columns in any run, TensorBoard shows the union of all runs' keys
        values = {name: _hparam(printable(each) if isinstance(each, str) else each) for name, each in settings.items()}
        self._add(hparams_pb(values, trial_id="").value, 0)  # no id: the row is named after the run
        self.scalars({f"best/{name}": value for name, value in metrics.items()}, 0)

    def _paint_until_closed(self) -> None:
        while not self._closing.is_set() or self._waiting:
            if not self._waiting:
                self._wake.wait()
                self._wake.clear()
                continue
            started = time.thread_time()
            self._paint(*self._waiting.pop())
            self._closing.wait(_REST_PER_SECOND_DRAWN * (time.thread_time() - started))

    def _paint(self, scores: Scores, examples: Examples, step: int) -> None:
        if self._records is None:
            return
        for name, confusion in scores.confusions.items():
            with self._warn_on_error("draw a confusion matrix"):
                self._add([_image(f"confusion/{name}", confusion_plot(confusion), format="PNG")], step)
        for number, (sample, prediction) in enumerate(examples, 1):
            with self._warn_on_error(f"draw {sample.id}"):
                picture = draw_comparison(sample, prediction)
                self._add([_image(f"examples/{number}", picture, format="JPEG", quality=85, subsampling=0)], step)

    def _add(self, values: Iterable[Any], step: int) -> None:
        with self._warn_on_error("log a value"):
            self._write(step=step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        """A record is one write to a buffered file, so those of two threads never mix."""
        if (records := self._records) is None:
            return
        try:
            records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            records.flush()
        except OSError as error:
            self._warn("write its events", error)
            self._close_file()  # nothing can be read past a torn record

    def _close_file(self) -> None:
        records, self._records = self._records, None
        if records is not None:
            with suppress(OSError):
                records.close()

    @contextmanager
    def _warn_on_error(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(action, error)

    def _warn(self, action: str, error: Exception) -> None:
        if self._warned.acquire(blocking=False):
            logger.warning("The TensorBoard log in %s cannot %s: %s. Training goes on.", self._folder, action, error)


def _hparam(value: object) -> bool | float | str:
    if isinstance(value, bool):
        return value
    return float(value) if isinstance(value, Real) and math.isfinite(value) else str(value)


def _image(tag: str, picture: Picture, **encoding: Any) -> Any:
    file, (height, width) = BytesIO(), picture.shape[:2]
    Image.fromarray(picture).save(file, **encoding)
    image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=file.getvalue())
    return Summary.Value(tag=tag, image=image)
