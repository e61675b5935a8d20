"""One U-Net for masks, found boxes and given boxes."""

import os

# Dependencies read these once, on import, and would otherwise call home.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
