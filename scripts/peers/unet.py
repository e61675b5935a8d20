"""The U-Net peer."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scripts.peers.models import UNetWithBoxes
from scripts.peers.training import HeldOut, Peer, scored, start_like_ours
from unet.model.criterion import loss_terms
from unet.model.cuda_graphs import CudaGraphs
from unet.structures.batch import Batch
from unet.structures.boxes import Boxes
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import Sample
from unet.tasks.classifier.head import Classified
from unet.workflows.run_builder import RunParts


class UNetPeer(Peer):
    """Masks and given boxes, with our losses and class weights."""

    heads = ("masks", "classifier")

    def __init__(self, run: RunParts, device: torch.device) -> None:
        model = UNetWithBoxes(max(len(run.spec.mask_classes), 1), max(len(run.spec.box_classes), 1))
        start_like_ours(model.unet.encoder, run)
        super().__init__(run, model, model.unet.encoder, device)
        options, counts = run.config.criterion, run.dataset.class_counts("train")
        self._losses = {task: task.build_loss(run.spec, options, counts).to(device) for task in self.tasks}
        self._replays: dict[torch.Size, Callable[..., None]] = {}

    def sample_targets(self, sample: Sample, canvas: Size) -> dict[str, np.ndarray]:
        return {name: row for task in self.tasks for name, row in task.targets(sample, canvas).items()}

    def step(self, batch: Batch) -> None:
        step = super().step
        if not self.graphed:
            return step(batch)
        if batch.boxes.shape not in self._replays:
            graphs = CudaGraphs()
            self._replays[batch.boxes.shape] = graphs.capture(lambda **each: step(Batch.of(each)), batch.tensors())
        return self._replays[batch.boxes.shape](**batch.tensors())

    def loss(self, batch: Batch) -> Tensor:
        logits, options = self._logits(batch), self.run.config.criterion
        return sum(
            task.weight(options) * loss_terms(loss(logits[task.name], batch), loss.total(batch))
            for task, loss in self._losses.items()
        )

    def predict(self, images: HeldOut) -> Iterator[Prediction]:
        logits = self._logits(images.batch)
        for row, ((height, width), record) in enumerate(zip(images.sizes, images.records, strict=True)):
            mask, given = None, None
            if self.run.spec.mask_classes:
                unpadded = logits["masks"][row, None, :, :height, :width].float()
                full_size = F.interpolate(unpadded, (record.height, record.width), mode="bilinear")
                mask = full_size[0].argmax(0).byte().cpu().numpy()
            if record.boxes is not None:
                scores, labels = logits["classifier"].logits[row, : len(record.boxes)].float().softmax(-1).cpu().max(-1)
                given = scored(Boxes.of(record.boxes.corners, labels), scores)
            yield Prediction((), (), mask, given=given)

    def _logits(self, batch: Batch) -> dict[str, Any]:
        with self.autocast():
            masks, boxes = self.model(self.images(batch), batch.boxes)
        return {"masks": masks, "classifier": Classified(boxes.unflatten(0, batch.labels.shape), boxes)}
