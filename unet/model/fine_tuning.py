"""Starting from an earlier run's weights, whose classes may differ."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from unet.errors import InputError
from unet.model.checkpoints import Checkpoint, read_checkpoint, spec_of
from unet.model.network import JointUNet

logger = logging.getLogger(__name__)


@torch.no_grad()
def start_from(model: JointUNet, run: str) -> None:
    """Copy all that `run` shares with `model`. Classes are matched by name."""
    try:
        checkpoint = read_checkpoint(run)
    except InputError as error:
        raise InputError(f"Experiment.init_from: {error}") from error
    old, new = spec_of(checkpoint), model.spec
    for setting in ("encoder", "output_stride"):
        if getattr(old, setting) != getattr(new, setting):
            raise InputError(
                f"Experiment.init_from names a run with UNet.{setting} = {getattr(old, setting)!r}. Set the same here."
            )
    box_rows = _shared(old.box_classes, new.box_classes)
    # Mask class 0 is the background, whatever each dataset calls it.
    mask_rows = _shared(old.mask_classes, new.mask_classes) | {0: 0}
    kept_fresh = ["encoder.mean", "encoder.deviation"]
    if new.reads_text and old.meaning_width and not _same_text_encoder(checkpoint, model):
        kept_fresh.append("classifier.text.meaning.")
        logger.warning(
            "%s was trained with UNet.text_encoder = %r. What it learnt of that encoder's meanings is left behind.",
            *(run, checkpoint["settings"]["UNet.text_encoder"]),
        )
    for name, tensor in model.state_dict().items():
        source = checkpoint["model"].get(name)
        if source is None or name.startswith(tuple(kept_fresh)):
            continue
        if name.startswith("classifier.predict."):
            _copy_classes(tensor, source, box_rows, 1)
        elif name.startswith("mask_head.predict."):
            _copy_classes(tensor, source, mask_rows, new.output_stride**2)
        elif source.shape == tensor.shape:
            tensor.copy_(source)
        else:  # the first layer, for another number of channels: a grey image gives the same response as before
            tensor.copy_(source.sum(1, keepdim=True) / tensor.shape[1])
    kept = {new.box_classes[row] for row in box_rows} | {new.mask_classes[row] for row in mask_rows if row}
    fresh = {*new.box_classes, *new.mask_classes[1:]} - kept
    logger.info("From %s, %d classes keep their weights. New: %s.", run, len(kept), ", ".join(sorted(fresh)) or "none")


def _same_text_encoder(checkpoint: Checkpoint, model: JointUNet) -> bool:
    old, new = checkpoint["text_encoder"]["weights"], model.text_encoder.stored["weights"] if model.text_encoder else {}
    return old.keys() == new.keys() and all(torch.equal(old[name], new[name]) for name in old)


def _shared(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    return {index: old.index(name) for index, name in enumerate(new) if name in old}


def _copy_classes(target: Tensor, source: Tensor, old_by_new: dict[int, int], rows_per_class: int) -> None:
    for new, old in old_by_new.items():
        target.split(rows_per_class)[new].copy_(source.split(rows_per_class)[old])
