"""The Faster R-CNN peer."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList

from scripts.peers.models import build_faster_rcnn
from scripts.peers.training import HeldOut, Peer, scored, start_like_ours
from unet.structures.batch import Batch, Tensors
from unet.structures.boxes import Boxes, scale_boxes
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Size
from unet.workflows.run_builder import RunParts

ANCHOR_SIZES = ((32,), (64,), (128,), (256,), (512,))


class FasterRCNNPeer(Peer):
    """Faster R-CNN, with flat anchors for text, and with our limits on the number and the score of boxes."""

    heads = ("finder",)

    def __init__(self, run: RunParts, device: torch.device) -> None:
        shapes = (0.15, 0.4, 1.0) if run.spec.reads_text else (0.5, 1.0, 2.0)
        model = self.build(
            len(run.spec.box_classes),
            max(run.spec.preprocessing.canvas),
            rpn_anchor_generator=AnchorGenerator(self.anchor_sizes(run), (shapes,) * len(ANCHOR_SIZES)),
            box_score_thresh=0.01,
            box_detections_per_img=3 * run.spec.max_detections,
        )
        start_like_ours(model.backbone.body, run)
        super().__init__(run, model, model.backbone.body, device)
        self.graph(model.backbone)  # the one part with fixed shapes
        # Anchors and boxes take the type of these outputs, and bfloat16 would move them by whole pixels.
        for part in (model.backbone, model.rpn.head, model.roi_heads.box_predictor):
            part.register_forward_hook(lambda module, inputs, outputs: tree_map(Tensor.float, outputs))

    def anchor_sizes(self, run: RunParts) -> tuple[tuple[int], ...]:
        return ANCHOR_SIZES

    def build(self, box_classes: int, size: int, **options: object) -> FasterRCNN:
        return build_faster_rcnn(box_classes, size, **options)

    def targets(self, batch: Batch) -> list[Tensors]:
        """As torchvision takes them, where class 0 is the background."""
        rows = zip(batch.boxes, batch.labels + 1, batch.valid.sum(1).tolist(), strict=True)
        return [{"boxes": boxes[:count], "labels": labels[:count]} for boxes, labels, count in rows]

    def loss(self, batch: Batch) -> Tensor:
        return sum(self.detect(batch, [batch.images.shape[1:3]] * len(batch.images), self.targets(batch))[1].values())

    def predict(self, images: HeldOut) -> Iterator[Prediction]:
        answers, _ = self.detect(images.batch, images.sizes, None)
        for found, size, record in zip(answers, images.sizes, images.records, strict=True):
            found = tree_map(Tensor.cpu, found)
            boxes = self.found_boxes(found, size, (record.height, record.width))
            yield Prediction((), (), found=scored(boxes, found["scores"]))

    def found_boxes(self, found: Tensors, scaled: Size, original: Size) -> Boxes:
        return scale_boxes(Boxes.of(found["boxes"], found["labels"] - 1), scaled, original)

    def detect(self, batch: Batch, sizes: Sequence[Size], targets: list | None) -> tuple[list, dict[str, Tensor]]:
        """The model's own forward pass, less its scaling and normalising."""
        images = ImageList(self.images(batch), list(map(tuple, sizes)))
        with self.autocast():
            features = self.model.backbone(images.tensors)
            proposals, proposal_losses = self.model.rpn(images, features, targets)
            found, losses = self.model.roi_heads(features, proposals, images.image_sizes, targets)
        return found, proposal_losses | losses
