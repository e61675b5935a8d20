"""Trains the peers on the batches of one of our runs, and scores them with our metrics."""

import copy
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from peers import UNetWithBoxes, build_faster_rcnn
from torch import Tensor, nn
from torch.utils._pytree import tree_map
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from unet.evaluation.metrics import Metrics
from unet.imaging.canvas import load_sample
from unet.loading.batching import collate
from unet.model.criterion import JointCriterion
from unet.model.encoder import Encoder
from unet.model.network import Outputs
from unet.parallel import map_ahead
from unet.structures.batch import PADDING, Batch
from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.records import Record, Sample
from unet.training.cuda_graphs import CudaGraphs
from unet.training.history import overall_score
from unet.training.optimizers import rate_factor
from unet.workflows.run_builder import RunParts

logger = logging.getLogger("unet.peers")

LEARNING_RATE, WEIGHT_DECAY, CLIP_NORM = 1e-3, 0.05, 10.0
VALIDATE_AT = (0.4, 0.7, 1.0)  # shares of the schedule
ANCHOR_SIZES = ((32,), (64,), (128,), (256,), (512,))


class Peer(ABC):
    def __init__(self, run: RunParts, model: nn.Module, body: nn.Module, device: torch.device) -> None:
        """`body` is the model's ResNet, which starts from the same weights as ours."""
        start = Encoder("resnet18", 3, run.config.unet.pretrained).to(device)
        nn.Module.load_state_dict(body, start.body.state_dict())
        self.run, self.device, self.model = run, device, model.to(device, memory_format=torch.channels_last)
        self._mean, self._deviation = 255 * start.mean, 255 * start.deviation
        self.rate = torch.zeros((), device=device)
        groups = [
            {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": WEIGHT_DECAY * decays}
            for decays in (True, False)
        ]
        self._optimizer = torch.optim.AdamW(groups, self.rate, fused=True, capturable=device.type == "cuda")
        self._best_score, self._best_state = -1.0, {}

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    @abstractmethod
    def predict(self, batch: Batch, sample: Sample, record: Record) -> Prediction:
        """`batch` holds `sample` alone."""

    def step(self, batch: Batch) -> None:
        self._optimizer.zero_grad()
        self.loss(batch).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), CLIP_NORM)
        self._optimizer.step()

    def validate(self) -> dict[str, float]:
        metrics = self._score(self.run.dataset.splits["valid"])
        if (score := overall_score(metrics)["score"]) > self._best_score:
            self._best_score, self._best_state = score, copy.deepcopy(self.model.state_dict())
        return metrics

    def test(self, records: Sequence[Record]) -> dict[str, float]:
        self.model.load_state_dict(self._best_state)
        return self._score(records)

    def _images(self, batch: Batch) -> Tensor:
        return (batch.images.permute(0, 3, 1, 2) - self._mean) / self._deviation

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    @torch.no_grad()
    def _score(self, records: Sequence[Record]) -> dict[str, float]:
        spec, shape = self.run.spec, self.run.spec.preprocessing
        metrics = Metrics(spec.mask_classes, spec.box_classes)
        self.model.eval()
        for record, sample in zip(records, map_ahead(lambda each: load_sample(each, shape), records, 4), strict=True):
            batch = Batch(*(tensor.to(self.device) for tensor in collate([sample], shape.canvas, 1, False)))
            metrics.add(record, self.predict(batch, sample, record))
        self.model.train()
        return metrics.scores().metrics


class UNetPeer(Peer):
    """Masks and given boxes, with our losses and class weights."""

    def __init__(self, run: RunParts, device: torch.device) -> None:
        model = UNetWithBoxes(max(len(run.spec.mask_classes), 1), len(run.spec.box_classes))
        super().__init__(run, model, model.unet.encoder, device)
        counts = run.dataset.box_counts("train"), run.dataset.pixel_counts("train")
        self._criterion = JointCriterion(run.config.criterion, *counts).to(device)
        self._replays: dict[torch.Size, Callable[..., None]] = {}

    def step(self, batch: Batch) -> None:
        step = super().step
        if self.device.type != "cuda":
            return step(batch)
        if batch.boxes.shape not in self._replays:
            self._replays[batch.boxes.shape] = CudaGraphs().capture(lambda *tensors: step(Batch(*tensors)), batch)
        return self._replays[batch.boxes.shape](*batch)

    def loss(self, batch: Batch) -> Tensor:
        return self._criterion.terms(self._criterion.sums(self._outputs(batch), batch), batch).sum()

    def predict(self, batch: Batch, sample: Sample, record: Record) -> Prediction:
        outputs, (height, width), mask = self._outputs(batch), sample.image.shape[:2], None
        if outputs.mask_logits is not None:
            logits = outputs.mask_logits[..., :height, :width].float()
            logits = F.interpolate(logits, (record.height, record.width), mode="bilinear")
            mask = logits[0].argmax(0).byte().cpu().numpy()
        scores, labels = outputs.box_logits[0, : len(record.boxes)].float().softmax(-1).cpu().max(-1)
        return Prediction((), (), mask, given=_scored(Boxes.of(record.boxes.corners, labels), scores))

    def _outputs(self, batch: Batch) -> Outputs:
        with self._autocast():
            masks, boxes = self.model(self._images(batch), batch.boxes)
        return Outputs({}, masks if self.run.spec.mask_classes else None, None, boxes.unflatten(0, batch.labels.shape))


class DetectorPeer(Peer):
    """Faster R-CNN, with flat anchors for text, and with our limits on the number and the score of boxes."""

    def __init__(self, run: RunParts, device: torch.device) -> None:
        shapes = (0.15, 0.4, 1.0) if run.spec.reads_text else (0.5, 1.0, 2.0)
        model = build_faster_rcnn(
            len(run.spec.box_classes),
            max(run.spec.preprocessing.canvas),
            rpn_anchor_generator=AnchorGenerator(ANCHOR_SIZES, (shapes,) * len(ANCHOR_SIZES)),
            box_score_thresh=0.01,
            box_detections_per_img=3 * run.spec.max_detections,
        )
        super().__init__(run, model, model.backbone.body, device)
        if device.type == "cuda":  # the one part with fixed shapes
            pixels = (run.plan.batch_size * run.config.optimizer.accumulate, *run.spec.preprocessing.canvas, 3)
            with self._autocast():
                torch.cuda.make_graphed_callables(model.backbone, (torch.randn(pixels, device=device).movedim(3, 1),))
        # Anchors and boxes take the type of these outputs, and bfloat16 would move them by whole pixels.
        for part in (model.backbone, model.rpn.head, model.roi_heads.box_predictor):
            part.register_forward_hook(lambda module, inputs, outputs: tree_map(Tensor.float, outputs))

    def loss(self, batch: Batch) -> Tensor:
        counts = (batch.labels != PADDING).sum(1).tolist()
        rows = zip(batch.boxes, batch.labels + 1, counts, strict=True)
        targets = [{"boxes": boxes[:count], "labels": labels[:count]} for boxes, labels, count in rows]
        return sum(self._detect(batch, batch.images.shape[1:3], targets)[1].values())

    def predict(self, batch: Batch, sample: Sample, record: Record) -> Prediction:
        (found,), _ = self._detect(batch, sample.image.shape[:2], None)
        boxes = Boxes.of(found["boxes"].cpu(), found["labels"].cpu() - 1)
        boxes = scale_boxes(boxes, sample.image.shape[:2], (record.height, record.width))
        return Prediction((), (), found=_scored(boxes, found["scores"].cpu()))

    def _detect(self, batch: Batch, size: Sequence[int], targets: list | None) -> tuple[list, dict[str, Tensor]]:
        """The model's own forward pass, less its scaling and normalising."""
        images = ImageList(self._images(batch), [tuple(size)] * len(batch.images))
        with self._autocast():
            features = self.model.backbone(images.tensors)
            proposals, proposal_losses = self.model.rpn(images, features, targets)
            found, losses = self.model.roi_heads(features, proposals, images.image_sizes, targets)
        return found, proposal_losses | losses


def _scored(boxes: Boxes, scores: Tensor) -> ScoredBoxes:
    return ScoredBoxes(boxes, scores.numpy(), np.zeros((len(boxes), 0), np.float32))


def train_peers(peers: Sequence[Peer], run: RunParts) -> None:
    """Side by side, because Faster R-CNN mostly waits for Python and leaves the GPU to the U-Net."""
    schedule = run.schedule
    steps = schedule.epochs * schedule.steps_per_epoch
    streams = [torch.cuda.Stream() if peer.device.type == "cuda" else None for peer in peers]
    with run.loader:
        for step, (_, batch) in zip(range(steps), run.loader.batches(0), strict=False):
            for peer, stream in zip(peers, streams, strict=True):
                peer.rate.fill_(LEARNING_RATE * rate_factor(run.config.optimizer, step, steps, 1))
                if stream:
                    stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream) if stream else nullcontext():
                    peer.step(batch)
            for stream in filter(None, streams):
                torch.cuda.current_stream().wait_stream(stream)
            if step % 250 == 0:
                logger.info("Step %d of %d", step, steps)
            for peer in peers if step + 1 in [round(share * steps) for share in VALIDATE_AT] else ():
                logger.info("%s after %d steps: %s", type(peer).__name__, step + 1, peer.validate())
