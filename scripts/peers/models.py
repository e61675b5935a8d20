"""The models that the benchmarks compare with."""

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import roi_pool

from unet.process import without_telemetry


def build_unet_peer(mask_classes: int, encoder: str = "resnet18") -> nn.Module:
    with without_telemetry():
        import segmentation_models_pytorch as smp

    return smp.Unet(encoder, encoder_weights=None, classes=mask_classes)


def build_faster_rcnn(
    box_classes: int, size: int, kind: type[FasterRCNN] = FasterRCNN, **options: object
) -> FasterRCNN:
    """Takes images whose longest side is `size` as they are."""
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=5, norm_layer=nn.BatchNorm2d
    )
    return kind(backbone, num_classes=box_classes + 1, min_size=size, max_size=size, **options)


class UNetWithBoxes(nn.Module):
    """The usual way to classify given boxes with a U-Net: a 7 x 7 `roi_pool` on its last map, and a small MLP."""

    def __init__(self, mask_classes: int, box_classes: int, encoder: str = "resnet18") -> None:
        super().__init__()
        self.unet = build_unet_peer(mask_classes, encoder)
        self.box_head = nn.Sequential(nn.Flatten(), nn.Linear(16 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, box_classes))

    def forward(self, images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        features = self.unet.decoder(self.unet.encoder(images))
        index = torch.arange(len(boxes), device=boxes.device, dtype=boxes.dtype)[:, None, None]
        regions = torch.cat([index.expand(-1, boxes.shape[1], 1), boxes], -1).flatten(0, 1)
        return self.unet.segmentation_head(features), self.box_head(roi_pool(features.float(), regions, 7))
