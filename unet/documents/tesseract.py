"""Running the `tesseract` program on a page's pixels, as this product decodes them."""

import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import cv2
from numpy.typing import NDArray

from unet.documents.tsv import TsvPage, fit_to_page, parse_tsv
from unet.documents.words import PageImage
from unet.errors import InputError, RunError
from unet.imaging.canvas import preview
from unet.settings import Data
from unet.structures.boxes import Boxes

TESSERACT = "tesseract"

MAX_SECONDS = 600  # a page


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "joint-unet", "words")


class Tesseract:
    """Reads a page's words. With a `cache` folder, the same pixels are read only once."""

    def __init__(self, settings: Data, cache: Path | None = None) -> None:
        program = shutil.which("tesseract")
        if program is None:
            raise InputError(
                "The tesseract program is not installed, or not on the PATH. Install it from your system's packages: "
                "`apt install tesseract-ocr`, `brew install tesseract` or `winget install tesseract-ocr.tesseract`."
            )
        self._program, self._cache = program, cache
        self._options = ["-l", settings.ocr_language, "--psm", str(settings.ocr_psm), "-c", "tessedit_create_tsv=1"]
        self._version = self._run("--version").partition("\n")[0]
        installed = self._run("--list-langs").splitlines()[1:]
        if missing := [name for name in settings.ocr_language.split("+") if name not in installed]:
            raise InputError(
                f"Data.ocr_language asks for {', '.join(map(repr, missing))}, but Tesseract has only "
                f"{', '.join(installed)}. Install the language from your system's packages (tesseract-ocr-NAME)."
            )

    def __call__(self, page: PageImage) -> Boxes:
        grey = cv2.cvtColor(preview(page.pixels, None), cv2.COLOR_RGB2GRAY)
        try:
            table = self._read(grey) if self._cache is None else self._read_once(grey, self._cache)
        except InputError as error:
            raise InputError(f"{page}: {error}") from error
        except OSError as error:
            raise RunError(
                f"Cannot write {error.filename or 'a file'} for Tesseract: {error.strerror}. "
                "Free some space, or point XDG_CACHE_HOME and TMPDIR at folders that can be written."
            ) from error
        name = "Tesseract's output"
        found = parse_tsv(table, name).get("", {}).get(1, TsvPage(page.size))
        return fit_to_page({page.number: found}, page, name)

    def _read_once(self, grey: NDArray, cache: Path) -> str:
        digest = hashlib.sha256(repr((self._version, self._options, grey.shape)).encode())
        digest.update(grey.data)
        path = cache / f"{digest.hexdigest()}.tsv"
        if not path.exists():
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the text of the user's documents
            with tempfile.TemporaryDirectory(dir=cache) as scratch:  # other processes may be writing the same file
                Path(scratch, "words").write_bytes(self._read(grey).encode())
                Path(scratch, "words").replace(path)
        return path.read_bytes().decode()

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
