import pytest
import torch

from unet import settings
from unet.structures.batch import Batch
from unet.tasks.masks.head import MaskHead
from unet.tasks.masks.loss import MaskLoss


def by_place(logits, masks):
    """A loss that changes if a pixel moves."""
    return (logits * torch.arange(logits[0].numel()).view(logits.shape[1:]).cos() * masks[:, None]).mean((1, 2, 3))


@pytest.mark.parametrize("own_loss", [None, by_place])
@pytest.mark.parametrize(("stride", "step"), [(4, 3), (4, 5), (2, 3), (1, 3), (1, 5)])
def test_the_sampled_loss_is_that_of_the_whole_masks_pixels(stride, step, own_loss):
    torch.manual_seed(0)
    classes, masks, nothing = ("a", "b", "c"), torch.randint(3, (2, 32, 64), dtype=torch.uint8), torch.zeros(0)
    head = MaskHead(stride, classes, step)
    for parameter in head.predict.parameters():
        parameter.data.normal_()
    features = {stride: torch.randn(2, head.predict.in_channels, 32 // stride, 64 // stride)}
    options = settings.Criterion(mask_sample_stride=step, segmentation_loss=own_loss)
    loss = MaskLoss(options, classes, torch.tensor([50, 3, 9]).numpy())
    batch, results = Batch(images=nothing, boxes=nothing, labels=nothing, text=nothing, targets={"masks": masks}), []
    for head.sample_stride in (step, 1):
        value = loss(head(features), batch)
        results.append((value, torch.autograd.grad(value, list(head.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
