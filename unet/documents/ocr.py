"""An OCR engine as a source of words, and the cache of what it has read."""

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from unet.documents.words import PageImage, PageWords, Reading, words_on
from unet.errors import InputError, RunError
from unet.imaging.canvas import preview
from unet.structures.records import Pixels

_REVISION = 1  # raise it when we change how an engine reads


class Engine(Protocol):
    identity: tuple[Any, ...]  # its name, version and settings

    def read(self, rgb: Pixels) -> Reading: ...


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "joint-unet", "words")


@dataclass(frozen=True)
class Ocr:
    """Reads a page's words. With a `cache` folder, the same pixels are read only once."""

    engine: Engine
    cache: Path | None = None

    def __call__(self, page: PageImage) -> PageWords:
        rgb = preview(page.pixels, None)
        try:
            reading = self.engine.read(rgb) if self.cache is None else self._read_once(rgb, self.cache)
        except InputError as error:
            raise InputError(f"{page}: {error}") from error
        except OSError as error:
            raise RunError(
                f"Cannot write {error.filename or 'a file'} for the OCR: {error.strerror}. "
                "Free some space, or point XDG_CACHE_HOME and TMPDIR at folders that can be written."
            ) from error
        return words_on(page, reading)

    def _read_once(self, rgb: Pixels, cache: Path) -> Reading:
        digest = hashlib.sha256(repr((_REVISION, self.engine.identity, rgb.shape)).encode())
        digest.update(rgb.data)
        path = cache / f"{digest.hexdigest()}.json"
        try:
            quads, texts, confidences = json.loads(path.read_bytes())
            return Reading(np.reshape(quads, (len(texts), 4, 2)), texts, confidences)
        except (FileNotFoundError, ValueError, TypeError):  # a damaged entry is read again
            reading = self.engine.read(rgb)
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds the text of the user's documents
        with tempfile.TemporaryDirectory(dir=cache) as scratch:  # other processes may be writing the same file
            Path(scratch, "words").write_text(json.dumps([reading.quads.tolist(), *reading[1:]]), "ascii")
            Path(scratch, "words").replace(path)
        return reading
