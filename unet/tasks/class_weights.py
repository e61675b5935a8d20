"""Class weights that lift rare classes without letting them take over."""

import numpy as np
from numpy.typing import NDArray


def class_weights(counts: NDArray[np.int64], constant: float) -> NDArray[np.float64]:
    """1 / ln(constant + share), after ENet (Paszke et al., 2016)."""
    return 1 / np.log(constant + counts / max(counts.sum(), 1))
