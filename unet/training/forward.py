"""The training forward pass, in parts that a GPU can run side by side."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from unet.model.criterion import JointCriterion
from unet.model.network import JointUNet, Outputs
from unet.structures.batch import PADDING, Batch
from unet.tasks.classifier.head import Queries
from unet.training.cuda_graphs import urgent_stream
from unet.training.weight_gradients import COMPILE_OPTIONS

Features = dict[int, Tensor]


class ForwardPass:
    """The heads and their losses are hundreds of small kernels, each of which leaves most of a GPU idle.

    So the finder and the classifier get a stream each. Autograd keeps their backward passes on those streams.
    """

    def __init__(
        self, model: JointUNet, criterion: JointCriterion, autocast: Callable[[], torch.autocast], compiled: bool
    ) -> None:
        self._model, self._criterion, self._autocast = model, criterion, autocast
        prepared = partial(torch.compile, dynamic=False, options=COMPILE_OPTIONS, disable=not compiled)
        self._features, self._queries = prepared(self._find_features), prepared(self._find_queries)
        self._masks, self._found, self._given = map(prepared, (self._mask_sums, self._found_sums, self._given_sums))
        self._streams: list[torch.cuda.Stream] = []

    def __call__(self, batch: Batch, totals: Tensor | None, side_by_side: bool) -> Tensor:
        """The criterion's `terms`."""
        if side_by_side and not self._streams:
            self._streams = [urgent_stream(2), urgent_stream(2)]
        streams = self._streams if side_by_side else []
        finder_stream, classifier_stream = streams or (None, None)
        with _branch(classifier_stream):
            totals = self._criterion.totals(batch) if totals is None else totals
            queries = self._queries(batch) if self._model.classifier else None
        features, sums = self._features(batch.images), []
        with _branch(finder_stream, features.values()):
            sums += [self._found(features, batch)] if self._model.finder else []
        with _branch(classifier_stream, features.values()):
            sums += [self._given(features, queries, batch)] if queries else []
        sums += [self._masks(features, batch)] if self._model.mask_head else []
        for stream in streams:
            torch.cuda.current_stream().wait_stream(stream)
        return self._criterion.terms(sum(sums[1:], sums[0]), batch, totals)

    def _find_features(self, images: Tensor) -> Features:
        with self._autocast():
            return self._model.features(images)

    def _find_queries(self, batch: Batch) -> Queries:
        assert self._model.classifier is not None
        with self._autocast():
            return self._model.classifier.queries(batch.boxes, batch.labels != PADDING, batch.text)

    def _given_sums(self, features: Features, queries: Queries, batch: Batch) -> Tensor:
        assert self._model.classifier is not None
        with self._autocast():
            logits = self._model.classifier(features, queries)
        return self._criterion.sums(Outputs(features, box_logits=logits), batch)

    def _found_sums(self, features: Features, batch: Batch) -> Tensor:
        assert self._model.finder is not None
        with self._autocast():
            found = self._model.finder(features)
        return self._criterion.sums(Outputs(features, finder=found), batch)

    def _mask_sums(self, features: Features, batch: Batch) -> Tensor:
        assert self._model.mask_head is not None
        with self._autocast():
            logits = self._model.mask_head(features)
        return self._criterion.sums(Outputs(features, mask_logits=logits), batch)


@contextmanager
def _branch(stream: torch.cuda.Stream | None, inputs: Iterable[Tensor] = ()) -> Iterator[None]:
    """Work inside runs on `stream`, after all that has been queued so far."""
    if stream is None:
        yield
        return
    stream.wait_stream(torch.cuda.current_stream())
    for tensor in inputs:
        tensor.record_stream(stream)  # or its memory could be reused while the branch's backward pass reads it
    with torch.cuda.stream(stream):
        yield
