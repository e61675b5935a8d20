"""The files that `unet predict` writes."""
