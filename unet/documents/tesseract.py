"""Running the `tesseract` program on a page's pixels, as this product decodes them."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from unet.documents.tsv import TsvPage, parse_tsv
from unet.documents.turn import quads_of
from unet.documents.words import Reading
from unet.errors import InputError
from unet.settings import Data
from unet.structures.records import Pixels

TESSERACT = "tesseract"

MAX_SECONDS = 600  # a page


class Tesseract:
    def __init__(self, settings: Data) -> None:
        program = shutil.which("tesseract")
        if program is None:
            raise InputError(
                "The tesseract program is not installed, or not on the PATH. Install it from your system's packages: "
                "`apt install tesseract-ocr`, `brew install tesseract` or `winget install tesseract-ocr.tesseract`."
            )
        self._program = program
        self._options = ["-l", settings.ocr_language, "--psm", str(settings.ocr_psm), "-c", "tessedit_create_tsv=1"]
        self.identity: tuple[Any, ...] = (self._run("--version").partition("\n")[0], *self._options)
        installed = self._run("--list-langs").splitlines()[1:]
        if missing := [name for name in settings.ocr_language.split("+") if name not in installed]:
            raise InputError(
                f"Data.ocr_language asks for {', '.join(map(repr, missing))}, but Tesseract has only "
                f"{', '.join(installed)}. Install the language from your system's packages (tesseract-ocr-NAME)."
            )

    def read(self, rgb: Pixels) -> Reading:
        found = parse_tsv(self._read(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)), "Tesseract's output")
        page = found.get("", {}).get(1, TsvPage())
        return Reading(quads_of(page.corners), page.texts, page.confidences)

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
