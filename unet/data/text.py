"""Box text as the model takes it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

TEXT_BYTES = 64


def encode_texts(texts: Sequence[str]) -> NDArray[np.uint8]:
    """One row per text: its first UTF-8 bytes, padded with zeros."""
    encoded = np.array([text.strip().encode(errors="replace") for text in texts], f"S{TEXT_BYTES}")
    return encoded.view(np.uint8).reshape(len(texts), TEXT_BYTES)
