"""The files of results that `unet predict` and `unet evaluate` write."""
