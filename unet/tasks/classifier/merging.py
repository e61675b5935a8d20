"""Each given box takes its class from the tile with the best view of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from unet.model.task import Merger
from unet.structures.boxes import OCR_CONFIDENCE, UPRIGHT, Boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.tiles import Tile


class GivenMerger(Merger):
    def __init__(self, given: Boxes | None, classes: int) -> None:
        self._given = given
        self._probabilities = np.zeros((len(given or ()), classes), np.float32)

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        self._probabilities[tile.given_rows[tile.owned]] = decoded["given_probabilities"][tile.owned]

    def finish(self, prediction: Prediction) -> Prediction:
        if self._given is None:
            return prediction
        of_words = {name: values for name, values in self._given.extras.items() if name in (OCR_CONFIDENCE, UPRIGHT)}
        boxes = Boxes.of(self._given.corners, self._probabilities.argmax(1), self._given.texts, **of_words)
        return replace(prediction, given=ScoredBoxes(boxes, self._probabilities.max(1), self._probabilities))
