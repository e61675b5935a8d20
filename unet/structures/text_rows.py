"""Box text as the model takes it: a row of bytes each."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

TEXT_BYTES = 64
EMBEDDING_SCALE = 32  # a text encoder's values have a deviation of 1, and follow the text's bytes as multiples of 1/32

TextCoder = Callable[[Sequence[str]], NDArray[np.uint8]]


def encode_texts(texts: Sequence[str]) -> NDArray[np.uint8]:
    """One row per text: its first UTF-8 bytes, padded with zeros. A zero byte therefore never stands within."""
    encoded = np.array([text.replace("\0", "").strip().encode(errors="replace") for text in texts], f"S{TEXT_BYTES}")
    return encoded.view(np.uint8).reshape(len(texts), TEXT_BYTES)


class TextTable:
    """A `TextCoder` for known texts, each encoded once. Loader workers need no text encoder with it."""

    def __init__(self, texts: Iterable[str], encode: TextCoder) -> None:
        distinct = sorted(set(texts))
        self._rows = {text: row for row, text in enumerate(distinct)}
        self._encoded = encode(distinct)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.uint8]:
        return self._encoded[[self._rows[text] for text in texts]]
