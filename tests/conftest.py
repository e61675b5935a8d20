import os

# The tests run two at a time, and many start processes of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"

import unet  # noqa: F401  (turns off the dependencies' telemetry before any test imports them)
