"""The files that `unet predict --for TOOL` writes: a module for each labelling tool."""
