"""Whole entities from single words, for a model that learned from boxes with text."""

from dataclasses import replace

import numpy as np

from unet.documents.labelling import assign_words, true_fields
from unet.structures.boxes import OCR_CONFIDENCE, Boxes
from unet.structures.prediction import ScoredBoxes

NO_ENTITIES = (
    "has no words within the boxes that the model finds, and so no fields. "
    "Unless it is blank, lower --threshold, or train with Data.ocr = 'auto'."
)


def entities_of(found: ScoredBoxes, words: Boxes) -> Boxes:
    """The found boxes that hold words, with their text. Each word goes to one box, as it does in training.

    A text is as sure as its least sure word, times the finder's confidence in the box that chose its words.
    """
    boxes = Boxes.of(found.boxes.corners)
    assigned, read = assign_words(words, boxes), true_fields(words, boxes, ["entity"])
    confidences = found.scores / found.probabilities.max(1, initial=1e-6)
    least = np.array([words.extras[OCR_CONFIDENCE][assigned == row].min(initial=1) for row in range(len(boxes))])
    entities = replace(read.boxes, extras={OCR_CONFIDENCE: (confidences * least).clip(0, 1).astype(np.float32)})
    return entities.select(np.flatnonzero(read.rows))
