"""From the links of pairs of boxes, over all tiles, to fields, key-value pairs and rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unet.documents.fields import are_fields
from unet.model.task import Merger
from unet.structures.links import NONE, Links, Pair
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.tiles import Tile
from unet.tasks.links.grouping import Edges, cluster, cohesion
from unet.tasks.links.head import KINDS, PARTNERS


class LinkMerger(Merger):
    def __init__(self, boxes: int, kinds: tuple[str, ...]) -> None:
        self._kinds, self._partners = kinds, np.full((boxes, PARTNERS), -1)
        self._probabilities = np.zeros((boxes, PARTNERS, len(KINDS)), np.float32)

    def add(self, tile: Tile, decoded: dict[str, Any]) -> None:
        rows = tile.given_rows[tile.owned]
        self._partners[rows] = np.append(tile.given_rows, -1)[decoded["link_partners"][tile.owned]]
        self._probabilities[rows] = decoded["link_probabilities"][tile.owned]

    def finish(self, prediction: Prediction) -> Prediction:
        given = prediction.given
        if given is None or not len(given.boxes):
            return prediction
        fields, confidences = np.arange(len(given.boxes)), np.ones(len(given.boxes), np.float32)
        if "fields" in self._kinds:
            edges = self._edges("fields")
            fields = cluster(edges)
            given, confidences = _with_one_class_each(given, fields), cohesion(edges, fields)
        wanted = np.zeros(len(confidences), bool)
        wanted[fields] = are_fields(prediction.box_classes)[given.boxes.labels]
        pairs = _pairs(self._edges("pairs").between(fields), wanted) if "pairs" in self._kinds else ()
        rows = _rows(self._edges("rows").between(fields), wanted) if "rows" in self._kinds else None
        return replace(prediction, given=given, links=Links(fields, confidences, pairs, rows))

    def _edges(self, kind: str) -> Edges:
        boxes, places = np.nonzero(self._partners >= 0)
        probabilities = self._probabilities[boxes, places, KINDS.index(kind)]
        return Edges(len(self._partners), boxes, self._partners[boxes, places], probabilities)


def _with_one_class_each(given: ScoredBoxes, fields: NDArray[np.int64]) -> ScoredBoxes:
    totals = np.zeros((fields.max() + 1, given.probabilities.shape[1]), np.float32)
    np.add.at(totals, fields, given.probabilities)
    means = (totals / totals.sum(1, keepdims=True))[fields]
    return ScoredBoxes(replace(given.boxes, labels=means.argmax(1)), means.max(1), means)


def _pairs(edges: Edges, wanted: NDArray[np.bool_]) -> tuple[Pair, ...]:
    _, values, keys, probabilities = edges.among(wanted)
    held = (probabilities > 0.5) & (keys != values)
    return tuple(map(Pair, keys[held].tolist(), values[held].tolist(), probabilities[held].tolist()))


def _rows(edges: Edges, wanted: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A field's link to itself says whether it is in a row at all."""
    in_row = np.zeros(edges.nodes, bool)
    in_row[edges.sources[(edges.sources == edges.targets) & (edges.probabilities > 0.5)]] = True
    in_row &= wanted
    rows = np.full(edges.nodes, NONE)
    rows[in_row] = np.unique(cluster(edges.among(in_row))[in_row], return_inverse=True)[1]
    return rows
