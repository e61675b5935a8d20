"""Joining the outputs for an image's tiles into its prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from unet.inference.tiling import tiles_of
from unet.model.task import Axes, Merger, Task
from unet.structures.prediction import MaskDetail, Prediction
from unet.structures.spec import ModelSpec
from unet.structures.tiles import PreparedImage, Tile


class DeviceMerger(Merger):
    """Its task's outputs stay tensors on the device, perhaps in half precision. It can count on no others."""


@dataclass(frozen=True)
class Joiner:
    """Runs the mergers of some tasks."""

    spec: ModelSpec
    tasks: Sequence[Task]
    threshold: float
    detail: MaskDetail

    @cached_property
    def axes(self) -> dict[str, Axes]:
        return {name: axes for task in self.tasks for name, axes in task.outputs(self.spec).items()}

    def start(self, image: PreparedImage) -> list[Merger]:
        return [task.build_merger(self.spec, image, self.threshold, self.detail) for task in self.tasks]

    def add(self, mergers: Sequence[Merger], tile: Tile, outputs: Mapping[str, Any], row: int) -> None:
        sizes = {"height": tile.size[0], "width": tile.size[1], "given": len(tile.given_rows)}
        own = {name: unpadded(outputs[name], axes, sizes, row) for name, axes in self.axes.items()}
        for merger in mergers:
            merger.add(tile, own)


class Answer(NamedTuple):
    """A prediction, perhaps with the merging that needs no device left to whoever takes it, even another process."""

    started: Prediction
    rest: tuple[Joiner, Mapping[str, Any], int] | None = None  # with a batch's outputs and the image's row

    def alone(self) -> "Answer":
        """With a copy of its own row, for a prediction that may be kept with masks that are not yet worked out."""
        if self.rest is None:
            return self
        joiner, outputs, row = self.rest
        return Answer(self.started, (joiner, {name: each[row : row + 1].copy() for name, each in outputs.items()}, 0))

    def completed(self, image: PreparedImage) -> Prediction:
        if self.rest is None:
            return self.started
        (joiner, outputs, row), [tile] = self.rest, tiles_of(image)
        joiner.add(mergers := joiner.start(image), tile, outputs, row)
        return finished(mergers, self.started)


def finished(mergers: Sequence[Merger], prediction: Prediction) -> Prediction:
    for merger in mergers:
        prediction = merger.finish(prediction)
    return prediction


def unpadded(values: Any, axes: Axes, sizes: dict[Any, Any], rows: int | slice) -> Any:
    """Those rows of a batch's output, cut to `sizes` along the axes of those names."""
    return values[(rows, *[slice(sizes.get(axis)) for axis in axes])]
