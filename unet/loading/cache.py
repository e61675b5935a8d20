"""Decoded and scaled images in one memory-mapped file, which all the processes of a machine share."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from unet.errors import RunError
from unet.files import atomic_file
from unet.imaging.canvas import load_sample, map_records, pixel_type, sample_of
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Record, Sample

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
ALIGNMENT = 64
GIGABYTE = 2**30


class SampleCache:
    """Holds the records that fit into `gigabytes`, in the order given. The rest are decoded whenever they are used."""

    def __init__(self, records: Sequence[Record], preprocessing: Preprocessing, folder: Path, gigabytes: float) -> None:
        self.preprocessing = preprocessing
        self.size = 0
        self._offsets: dict[tuple[str, str], int] = {}
        held = self._reserve(records, gigabytes * GIGABYTE)
        self.path = folder / f"samples-{self._fingerprint(held)}.bin"
        if held:
            self._build(held)
        self._memory = self._map()
        if streamed := sum(record not in self for record in records):
            logger.info(
                "%d of %d images do not fit the cache and are decoded each time. Data.cache_gigabytes is %g.",
                *(streamed, len(records), gigabytes),
            )

    def __contains__(self, record: Record) -> bool:
        return _key(record) in self._offsets

    def get(self, record: Record) -> Sample:
        """The record at the model's scale. Its pixels may be read-only."""
        if record not in self:
            return load_sample(record, self.preprocessing)
        height, width = self.preprocessing.scaled_size(record.height, record.width)
        shape, offset = (height, width, self.preprocessing.channels), self._offsets[_key(record)]
        image: Any = np.ndarray(shape, pixel_type(self.preprocessing), self._memory, offset)
        if record.mask is None:
            return sample_of(record, image, None)
        return sample_of(record, image, np.ndarray((height, width), np.uint8, self._memory, offset + image.nbytes))

    def get_copy(self, record: Record) -> Sample:
        """For a sample that is kept. A view would keep the file mapped."""
        sample = self.get(record)
        return replace(sample, image=sample.image.copy(), mask=None if sample.mask is None else sample.mask.copy())

    def close(self) -> None:
        """Unmaps the file, once no sample is a view of it. Windows cannot delete it before."""
        self._offsets, self._memory = {}, None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_memory": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._memory = self._map()

    def _reserve(self, records: Sequence[Record], budget: float) -> list[Record]:
        image_bytes = self.preprocessing.channels * pixel_type(self.preprocessing).itemsize
        held = []
        for record in records:
            height, width = self.preprocessing.scaled_size(record.height, record.width)
            offset = self.size + -self.size % ALIGNMENT
            end = offset + height * width * (image_bytes + (record.mask is not None))
            if end <= budget and record not in self:
                self._offsets[_key(record)], self.size = offset, end
                held.append(record)
        return held

    def _fingerprint(self, held: Sequence[Record]) -> str:
        contents = (FORMAT_VERSION, self.preprocessing, self.size, [_key(record) for record in held])
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:24]

    def _build(self, held: Sequence[Record]) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock")):
                if not self.path.exists() or self.path.stat().st_size != self.size:
                    self._write(held)
        except (OSError, RunError) as error:
            raise RunError(
                f"Cannot keep {self.size / GIGABYTE:.2f} GB of decoded images in {self.path.parent}: "
                f"{error.__cause__ or error}. Free some space, set Data.cache_dir to another folder, "
                "or lower Data.cache_gigabytes."
            ) from error

    def _write(self, held: Sequence[Record]) -> None:
        """Uses plain writes: through a memory map, a full disk would be a bus error."""
        turn = threading.Lock()
        with atomic_file(self.path) as file:

            def store(record: Record) -> None:
                sample = load_sample(record, self.preprocessing)
                with turn:
                    file.seek(self._offsets[_key(record)])
                    file.write(np.ascontiguousarray(sample.image).data)
                    if sample.mask is not None:
                        file.write(np.ascontiguousarray(sample.mask).data)

            map_records(store, held)

    def _map(self) -> Any:
        return np.memmap(self.path, np.uint8, "r") if self.size else None


def delete_cache(folder: Path) -> None:
    """Deletes the files of every `SampleCache` in `folder`, and the folder if it holds no others."""
    with suppress(OSError):
        for path in list(folder.glob(f"samples-{'[0-9a-f]' * 24}.*")):
            path.unlink()
        folder.rmdir()


def _key(record: Record) -> tuple[str, str]:
    return record.id, record.digest
