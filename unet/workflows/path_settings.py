"""Makes the settings that name files absolute, so that a saved run or sweep holds in any working directory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from unet.data.readers.entry import OWN_WORDS
from unet.data.readers.tree import root_of
from unet.documents.sources import NAMED_SOURCES
from unet.errors import InputError
from unet.files import absolute_paths, path_list
from unet.settings import Config


def with_absolute_paths(config: Config) -> Config:
    data = config.data
    paths = path_list(data.path)
    if data.path is not None and not (paths and all(paths)):
        raise InputError("Data.path is empty. Name a dataset, or set it to None for the demo.")
    names = ("path", "valid_path", "test_path", "unlabelled_path", "cache_dir")
    resolved = {name: absolute_paths(getattr(data, name)) for name in names}
    runs = {name: absolute_paths(getattr(config.experiment, name)) for name in ("init_from", "teacher")}
    # These may be relative to the dataset instead, and then move with it.
    for name in ("images_dir", "masks_dir", "class_file", "ocr"):
        value = getattr(data, name)
        is_path = value and not (name == "ocr" and value in (*NAMED_SOURCES, OWN_WORDS))
        if is_path and Path(value).exists() and not any((root_of(Path(path)) / value).exists() for path in paths):
            resolved[name] = absolute_paths(value)
    weights = {name: _weights_file(getattr(config.unet, name)) for name in ("pretrained", "foundation_weights")}
    text_encoder = config.unet.text_encoder
    if text_encoder and Path(text_encoder).expanduser().is_dir():
        text_encoder = absolute_paths(text_encoder)
    return replace(
        config,
        data=replace(data, **resolved),
        unet=replace(config.unet, **weights, text_encoder=text_encoder),
        experiment=replace(config.experiment, **runs),
    )


def _weights_file(value: Any) -> Any:
    """A link keeps its name, whose suffix says how to read it."""
    if not (isinstance(value, str) and value):
        return value
    return Path(absolute_paths(str(Path(value).parent)), Path(value).name).as_posix()
