"""Box text as the model takes it: a row of bytes each."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

TEXT_BYTES = 64
EMBEDDING_SCALE = 32  # a text encoder's values have a deviation of 1, and follow the text's bytes as multiples of 1/32
# For a fine-tuned text encoder, the text's first tokens follow instead: each id plus 1, with its low byte first.
ROW_TOKENS, TOKEN_BYTES = 32, 3

TextCoder = Callable[[Sequence[str]], NDArray[np.uint8]]


def encode_texts(texts: Sequence[str]) -> NDArray[np.uint8]:
    """One row per text: its first UTF-8 bytes, padded with zeros. A zero byte therefore never stands within."""
    encoded = np.array([text.replace("\0", "").strip().encode(errors="replace") for text in texts], f"S{TEXT_BYTES}")
    return encoded.view(np.uint8).reshape(len(texts), TEXT_BYTES)


def encode_tokens(tokens: Sequence[Sequence[int]]) -> NDArray[np.uint8]:
    """The part of each row that follows the text's bytes."""
    ids = np.zeros((len(tokens), ROW_TOKENS, 1), "<u4")
    for row, own in zip(ids, tokens, strict=True):
        row[: len(own), 0] = np.add(own[:ROW_TOKENS], 1)
    return ids.view(np.uint8)[..., :TOKEN_BYTES].reshape(len(tokens), ROW_TOKENS * TOKEN_BYTES)


def count_tokens(rows: NDArray[np.uint8]) -> NDArray[np.int64]:
    return rows[:, TEXT_BYTES:].reshape(len(rows), ROW_TOKENS, TOKEN_BYTES).any(2).sum(1)


class TextTable:
    """A `TextCoder` for known texts, each encoded once. Loader workers need no text encoder with it."""

    def __init__(self, texts: Iterable[str], encode: TextCoder) -> None:
        distinct = sorted(set(texts))
        self._rows = {text: row for row, text in enumerate(distinct)}
        self._encoded = encode(distinct)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.uint8]:
        return self._encoded[[self._rows[text] for text in texts]]
