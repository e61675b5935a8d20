"""The one package that knows gin: it reads and checks the settings, and writes them out."""

from unet.config.run_config import load_config
from unet.config.writing import format_config, settings_of

__all__ = ["format_config", "load_config", "settings_of"]
