"""Classified words and the means to make records of them, without a model."""

import numpy as np

from unet.documents.extraction import Extractor
from unet.structures.boxes import Boxes
from unet.structures.habits import Habits
from unet.structures.prediction import ScoredBoxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.spec import ModelSpec


def word_spec(classes, types=None, rows=None, **habits):
    fields = {"field_types": types or {}, "field_rows": rows or {}, "field_habits": Habits(**habits)}
    return ModelSpec(
        "", 4, Preprocessing((64, 64), None), box_classes=classes, reads_text=True, text_unit="words", **fields
    )


def extractor(classes, calibration=None, **options):
    return Extractor(word_spec(classes, **options), calibration)


def scored(classes, *words, **extras):
    """Each word is (left, top, right, bottom, class, text), and may end with the class's probability.

    The rest of that goes to the first class.
    """
    probabilities = np.zeros((len(words), len(classes)), np.float32)
    for row, word in zip(probabilities, words, strict=True):
        row[classes.index(word[4])] = (*word, 1)[6]
        row[0] += 1 - row.sum()
    boxes = Boxes.of([word[:4] for word in words], probabilities.argmax(1), [word[5] for word in words], **extras)
    return ScoredBoxes(boxes, probabilities.max(1), probabilities)
