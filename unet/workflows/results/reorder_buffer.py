"""Pages finish in any order. What is to be written in the inputs' order waits in a temporary file."""

import tempfile
from pathlib import Path
from typing import IO

_IN_MEMORY = 2**26  # bytes


def spool_in(folder: Path) -> IO[bytes]:
    """The file, which several buffers may share. It stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))


class ReorderBuffer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int]] = {}

    def add(self, key: int, content: bytes) -> None:
        self._places[key] = self._file.seek(0, 2), len(content)
        self._file.write(content)

    def in_order(self) -> list[int]:
        return sorted(self._places)

    def get(self, key: int) -> bytes:
        """Empty if nothing was added under `key`."""
        start, length = self._places.get(key, (0, 0))
        self._file.seek(start)
        return self._file.read(length)
