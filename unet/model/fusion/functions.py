"""What `fused` gives. Importing this imports Triton."""

from unet.model.fusion.copies import contiguous_fp32, recolour
from unet.model.fusion.norm import Gates, batch_norm, pooled_norm

__all__ = ["Gates", "batch_norm", "contiguous_fp32", "pooled_norm", "recolour"]
