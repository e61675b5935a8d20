"""What `fused` gives. Importing this imports Triton."""

from unet.model.fusion.copies import add_to, blocks, contiguous_fp32, doubled, recolour
from unet.model.fusion.norm import Gates, batch_norm, batch_norm_twins, pooled_norm

__all__ = [
    "Gates",
    "add_to",
    "batch_norm",
    "batch_norm_twins",
    "blocks",
    "contiguous_fp32",
    "doubled",
    "pooled_norm",
    "recolour",
]
