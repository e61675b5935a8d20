"""Tools for developing joint-unet. Run them from the checkout, as `python -m scripts.benchmarks.step`."""
