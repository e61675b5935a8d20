"""Hyperparameter sweeps. `search.run_sweep` is the way in."""
