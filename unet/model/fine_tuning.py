"""Starting from an earlier run's weights, whose classes may differ."""

import json
import logging
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import nn

from unet.errors import InputError
from unet.model.checkpoints import Checkpoint, read_checkpoint, spec_of
from unet.model.network import JointUNet
from unet.settings import Fields
from unet.structures.batch import Tensors
from unet.structures.spec import ModelSpec

logger = logging.getLogger(__name__)


def read_start(run: str) -> Checkpoint:
    try:
        return read_checkpoint(run)
    except InputError as error:
        raise InputError(f"Experiment.init_from: {error}") from error


def inherited_fields(own: Fields, earlier: ModelSpec, classes: Collection[str]) -> Fields:
    """What `own` leaves open comes from the earlier model, for the classes that remain: rectangles do not show it."""
    types = {label: kind for label, kind in earlier.field_types.items() if label in classes}
    rows = {name: kept for name, labels in earlier.field_rows.items() if (kept := [n for n in labels if n in classes])}
    return Fields(types | (own.types or {}) or None, own.rows or rows or None)


@torch.no_grad()
def start_from(model: JointUNet, run: str) -> None:
    """Copy all that `run` shares with `model`. Classes are matched by name."""
    checkpoint = read_start(run)
    old, new = spec_of(checkpoint), model.spec
    for setting in ("encoder", "output_stride", "foundation"):
        if (value := getattr(old, setting)) != getattr(new, setting):
            raise InputError(
                f"Experiment.init_from names a run with UNet.{setting} = {value or False!r}. Set the same here."
            )
    if new.reads_text and old.text_encoder_width and not _same_text_encoder(checkpoint, model):
        old = replace(old, text_encoder_width=0)
        logger.warning(
            "%s was trained with UNet.text_encoder = %r. What it learnt from that encoder is left behind.",
            *(run, checkpoint["settings"]["UNet.text_encoder"]),
        )
    saved = checkpoint["model"]
    _copy(_within(saved, "encoder.body."), model.encoder.body)
    _copy(_within(saved, "decoder."), model.decoder)
    if model.foundation:
        _copy(_within(saved, "foundation."), model.foundation)
    for name, head in model.heads.items():
        if name in old.heads:
            _copy(head.adapt(_within(saved, f"heads.{name}."), old), head)
    kept = {*new.box_classes} & {*old.box_classes} | {*new.mask_classes[1:]} & {*old.mask_classes}
    fresh = {*new.box_classes, *new.mask_classes[1:]} - kept
    logger.info("From %s, %d classes keep their weights. New: %s.", run, len(kept), ", ".join(sorted(fresh)) or "none")


def _same_text_encoder(checkpoint: Checkpoint, model: JointUNet) -> bool:
    old, new = checkpoint["text_encoder"], model.text_encoder.stored if model.text_encoder else {}
    before, now = old["weights"], new.get("weights", {})
    if old.get("fine_tuned"):
        return bool(new.get("fine_tuned")) and _shapes(old) == _shapes(new)
    return before.keys() == now.keys() and all(torch.equal(before[key], now[key]) for key in before)


def _shapes(text_encoder: Checkpoint) -> tuple[object, ...]:
    """What a fine-tuned encoder's weights must agree on to take another's place."""
    config = json.loads(text_encoder["config"])
    return text_encoder["tokenizer"], *(config.get(key) for key in ("model_type", "hidden_size", "num_hidden_layers"))


def _within(saved: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)}


def _copy(saved: Tensors, module: nn.Module) -> None:
    for name, tensor in module.state_dict().items():
        source = saved.get(name, tensor)
        if source.shape != tensor.shape:  # the first layer, for other channels: a grey image gives the same response
            source = source.sum(1, keepdim=True) / tensor.shape[1]
        tensor.copy_(source)
