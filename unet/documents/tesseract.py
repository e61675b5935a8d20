"""Running the `tesseract` program on a page's pixels, as this product decodes them."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unet.documents.direction import skew_of
from unet.documents.turn import Turn, quads_of
from unet.documents.word_files.stored import StoredPage
from unet.documents.word_files.tsv import parse_tsv
from unet.documents.words import Reading
from unet.errors import InputError
from unet.settings import Data
from unet.structures.records import Pixels

TESSERACT = "tesseract"

MAX_SECONDS = 600  # a page

_CLEAR = 0.7  # a word's confidence
_ENOUGH_LETTERS = 100  # with fewer, it may have read a fax's header and passed over the rest
# A page is turned only if that gives this many times the clear letters, and a few more.
_BENEFIT_OF_DOUBT, _FEW_LETTERS = 1.5, 5


class Tesseract:
    def __init__(self, settings: Data) -> None:
        program = shutil.which("tesseract")
        if program is None:
            raise InputError(
                "The tesseract program is not installed, or not on the PATH. Install it from your system's packages: "
                "`apt install tesseract-ocr`, `brew install tesseract` or `winget install tesseract-ocr.tesseract`."
            )
        self._program, self._straighten = program, settings.straighten
        self._options = ["-l", settings.ocr_language, "--psm", str(settings.ocr_psm), "-c", "tessedit_create_tsv=1"]
        self.identity: tuple[Any, ...] = (self._run("--version").partition("\n")[0], *self._options, self._straighten)
        installed = self._run("--list-langs").splitlines()[1:]
        if missing := [name for name in settings.ocr_language.split("+") if name not in installed]:
            raise InputError(
                f"Data.ocr_language asks for {', '.join(map(repr, missing))}, but Tesseract has only "
                f"{', '.join(installed)}. Install the language from your system's packages (tesseract-ocr-NAME)."
            )

    def read(self, rgb: Pixels) -> Reading:
        """Tesseract reads only level, upright text. A page that it cannot make out is tried the other ways up."""
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        if not self._straighten:
            return self._read_turned(grey, 0)[0]
        skew, tried = skew_of(grey), []
        for quarters in (0, 2, 1, 3):
            reading, clear, unclear = self._read_turned(grey, 90 * quarters + skew)
            tried.append((clear if quarters else _BENEFIT_OF_DOUBT * clear + _FEW_LETTERS, reading))
            if clear >= max(unclear, _ENOUGH_LETTERS):
                break
        return max(tried, key=lambda each: each[0])[1]

    def _read_turned(self, grey: NDArray, degrees: float) -> tuple[Reading, int, int]:
        """The words, then how many of their letters are clear and how many are not."""
        height, width = grey.shape
        turn = Turn.of((height, width), degrees, quads_of((0, 0, width, height)))
        table = self._read(turn.image(grey[..., None])[..., 0])
        found = parse_tsv(table, "Tesseract's output").get("", {}).get(1, StoredPage())
        corners = np.reshape(found.corners, (-1, 4))
        letters = np.array([sum(map(str.isalnum, text)) for text in found.texts], int)
        widths, heights = (corners[:, 2:] - corners[:, :2]).T
        # It reads some text that runs down the page, but less well.
        is_clear = (np.array(found.confidences) >= _CLEAR) & (letters >= 2) & (widths > 0.8 * heights)
        reading = Reading(turn.inverse.points(quads_of(corners)), found.texts, found.confidences)
        return reading, int(letters[is_clear].sum()), int(letters[~is_clear].sum())

    def _read(self, grey: NDArray) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            image = Path(scratch, "page.pgm")
            image.write_bytes(b"P5 %d %d 255\n" % grey.shape[::-1] + grey.tobytes())
            return self._run(str(image), "stdout", *self._options)

    def _run(self, *arguments: str) -> str:
        environment = {"OMP_THREAD_LIMIT": "1", **os.environ}  # pages run side by side, which its own threads slow
        try:
            done = subprocess.run(
                [self._program, *arguments], capture_output=True, env=environment, timeout=MAX_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise InputError(f"Tesseract took over {MAX_SECONDS} s. Use a lower resolution.") from error
        if done.returncode == -signal.SIGINT:  # Ctrl-C reaches it too, and the page is not at fault
            raise KeyboardInterrupt
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            raise InputError(f"Tesseract failed with status {done.returncode} ({said}). Check the page and its size.")
        return done.stdout.decode(errors="replace").replace("\r\n", "\n")
