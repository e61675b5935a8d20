"""Models whose answers are known, and small labelled images for them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from tests.builders import random_batch, tiny_spec
from unet.model.network import JointUNet
from unet.model.task import Head
from unet.structures.boxes import Boxes
from unet.structures.records import Record
from unet.tasks import TASKS
from unet.tasks.classifier.head import Classified


def random_model(text_encoder=None, **changes):
    """Untrained, but with outputs that vary over the image as a trained model's do."""
    torch.manual_seed(0)
    model = JointUNet(tiny_spec(**changes), TASKS, text_encoder=text_encoder).requires_grad_(False)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.fill_(1)
    low, high = model.spec.preprocessing.intensity_range
    patches = F.interpolate(torch.rand(8, model.spec.preprocessing.channels, 4, 4), 64).permute(0, 2, 3, 1)
    images = low + (high - low) * (0.8 * patches + 0.2 * torch.rand(patches.shape))
    model(replace(random_batch(8), images=images, boxes=torch.zeros(8, 0, 4), labels=torch.zeros(8, 0)))
    if "finder" in model.heads:
        model.heads.finder.scores.weight *= 2
        model.heads.finder.scores.bias.fill_(0.5)
        model.heads.finder.sides.bias.view(4, -1)[:, 6:] = -5
    if model.spec.reads_text:
        model.heads.classifier.text.trigrams.weight *= 100
    return model.eval()


class _Regions(NamedTuple):
    score_logits: torch.Tensor
    sides: torch.Tensor

    def corners(self):
        return self.sides


class _ColourMasks(Head):
    def forward(self, features, prompt):
        return F.pad(features[1] - 127, (0, 0, 0, 0, 1, 0)) / 10


class _ColourFinder(Head):
    def forward(self, features, prompt):
        colours = features[1]
        corners, scores = torch.zeros(len(colours), 64, 4), torch.full((len(colours), 64), -20.0)
        for image, painted in enumerate((colours.amax(1) > 127).numpy()):
            for row, (x, y, width, height, _) in enumerate(cv2.connectedComponentsWithStats(np.uint8(painted))[2][1:]):
                # Twice, for suppression to remove one.
                corners[image, 2 * row : 2 * row + 2] = torch.tensor([x, y, x + width, y + height])
                scores[image, 2 * row : 2 * row + 2] = 3
        return _Regions(scores, corners)


class _ColourClassifier(Head):
    def prompt(self, batch):
        return batch.boxes

    def queries(self, boxes, context):
        return boxes

    def forward(self, features, boxes):
        x, y = ((boxes[..., :2] + boxes[..., 2:]) / 2).long().unbind(-1)
        return Classified(features[1][torch.arange(len(boxes))[:, None], :, y, x] / 25, boxes)


class ColourModel(JointUNet):
    """Always right about `painted` images: red is the first class of boxes and masks, and green the second."""

    def __init__(self, **changes):
        torch.nn.Module.__init__(self)
        self.spec, self.text_encoder = tiny_spec(**changes), None
        self.tasks = [task for task in TASKS if task.name in self.spec.heads]
        heads = {"masks": _ColourMasks(), "finder": _ColourFinder(), "classifier": _ColourClassifier()}
        heads["finder"].max_detections = self.spec.max_detections
        self.heads = {name: heads[name] for name in self.spec.heads}

    def features(self, images, mirrored=None):
        red, green, blue = images.float().unbind(-1)
        return {1: torch.stack([red - blue, green - blue], 1)}


def painted(size, boxes):
    """A black image and its mask, with each box filled in its class's colour."""
    image, mask = np.zeros((*size, 3), np.uint8), np.zeros(size, np.uint8)
    for (left, top, right, bottom), label in zip(boxes.corners.astype(int), boxes.labels, strict=True):
        image[top:bottom, left:right, label] = 255
        mask[top:bottom, left:right] = label + 1
    return image, mask


@dataclass
class StoredMask:
    mask: np.ndarray

    def render(self, height, width):
        return self.mask


def painted_record(path, size, boxes, noise=0):
    image, mask = painted(size, boxes)
    image |= np.random.default_rng(size).integers(0, noise + 1, image.shape, np.uint8)
    Image.fromarray(image).save(path)
    return Record(path.name, path, *size, 3, 8, path.name, boxes, mask=StoredMask(mask))


def two_boxes(shift=0):
    return Boxes.of(np.array([(4, 8, 24, 20), (32, 24, 44, 48)]) + shift, [0, 1], ["word", "12.50"])
