"""Groups from the probabilities that two things belong together, of which only some are known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_UNDECIDED = 0.5 + 1e-9  # the distance of two things that were not compared: it neither joins groups nor parts them


class Edges(NamedTuple):
    nodes: int
    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    probabilities: NDArray[np.floating]

    def among(self, wanted: NDArray[np.bool_]) -> "Edges":
        kept = wanted[self.sources] & wanted[self.targets]
        return Edges(self.nodes, self.sources[kept], self.targets[kept], self.probabilities[kept])

    def between(self, groups: NDArray[np.int64]) -> "Edges":
        """The mean of the edges from each group to each."""
        return _means(int(groups.max()) + 1, groups[self.sources], groups[self.targets], self.probabilities)

    def both_ways(self) -> "Edges":
        ends = np.stack([self.sources, self.targets])
        return _means(self.nodes, ends.ravel(), ends[::-1].ravel(), np.tile(self.probabilities, 2))


def cluster(edges: Edges) -> NDArray[np.int64]:
    """Each node's group, from 0, by average linkage down to even odds."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    if edges.nodes < 2:
        return np.zeros(edges.nodes, np.int64)
    nodes, first, second, probabilities = edges.both_ways()
    upper = first < second
    distances = np.full(nodes * (nodes - 1) // 2, _UNDECIDED)
    distances[(first * nodes - (first + 1) * (first + 2) // 2 + second)[upper]] = 1 - probabilities[upper].clip(0, 1)
    return fcluster(linkage(distances, "average"), 0.5, "distance").astype(np.int64) - 1


def cohesion(edges: Edges, groups: NDArray[np.int64]) -> NDArray[np.float32]:
    """For each group, the probability that its loosest member belongs to it, and that the closest outsider does not."""
    nodes, first, second, probabilities = edges.both_ways()
    others = first != second
    _, node, group, means = _means(nodes, first[others], groups[second[others]], probabilities[others])
    inside, outside = np.ones((2, groups.max() + 1), np.float32)
    member = groups[node] == group
    np.minimum.at(inside, group[member], means[member])
    np.minimum.at(outside, group[~member], 1 - means[~member])
    return inside * outside


def _means(nodes: int, sources: NDArray[np.int64], targets: NDArray[np.int64], values: NDArray[np.floating]) -> Edges:
    keys, which, counts = np.unique(sources * nodes + targets, return_inverse=True, return_counts=True)
    return Edges(nodes, keys // nodes, keys % nodes, np.bincount(which, values) / counts)
