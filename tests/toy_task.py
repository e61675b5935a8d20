"""A whole head in one file: it says what share of the canvas is not background. docs/extending.md walks through it."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from unet.model.decoder import WIDTHS
from unet.model.task import Head, Loss, Merger, Metric, Task
from unet.structures.records import IGNORE
from unet.structures.scores import Scores


def covered_share(mask):
    return np.float32(((mask > 0) & (mask != IGNORE)).mean())


class CoverageHead(Head):
    def __init__(self):
        super().__init__()
        self.predict = torch.nn.Linear(WIDTHS[32], 1)

    def forward(self, features, prompt):
        return self.predict(features[32].mean((2, 3)))[:, 0]


class CoverageLoss(Loss):
    def total(self, batch):
        return (batch.targets["coverage"] >= 0).sum()

    def forward(self, output, batch):
        share = batch.targets["coverage"]
        return ((output.float().sigmoid() - share).square() * (share >= 0)).sum()


class CoverageMerger(Merger):
    def __init__(self):
        self.shares = []

    def add(self, tile, decoded):
        self.shares.append(decoded["coverage"][0])

    def finish(self, prediction):
        return replace(prediction, extras={**prediction.extras, "coverage": float(np.mean(self.shares))})


class CoverageMetric(Metric):
    def __init__(self):
        self.errors = []

    def add(self, truth, prediction):
        if truth.mask is not None:
            self.errors.append(abs(prediction.extras["coverage"] - covered_share(truth.mask)))

    def merge(self, other):
        self.errors += other.errors

    def scores(self):
        return Scores({"coverage_fit": 1 - float(np.mean(self.errors))} if self.errors else {})


class CoverageTask(Task):
    name, title, loss_name, headlines = "coverage", "coverage", "coverage", ("coverage_fit",)
    metrics: ClassVar = {"coverage_fit": "1 minus the mean error in the covered share"}

    def has_labels(self, dataset, split):
        return bool(dataset.pixel_counts(split).any())

    def build_head(self, spec, options):
        return CoverageHead()

    def targets(self, sample, canvas):
        return {"coverage": np.asarray(np.float32(-1) if sample.mask is None else covered_share(sample.mask))}

    def build_loss(self, spec, options, counts):
        return CoverageLoss()

    def outputs(self, spec):
        return {"coverage": (None,)}

    def decode(self, head, output, decoding):
        return {"coverage": output.sigmoid()[:, None]}

    def build_merger(self, spec, image, threshold, detail):
        return CoverageMerger()

    def build_metric(self, spec):
        return CoverageMetric()
