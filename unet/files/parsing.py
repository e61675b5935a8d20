"""Reading annotation files as text, JSON, XML or YAML, within limits and with errors that name the file."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from unet.errors import InputError

MEBIBYTE = 2**20
MAX_JSON_BYTES = 2048 * MEBIBYTE
MAX_TEXT_BYTES = 128 * MEBIBYTE
MAX_YAML_BYTES = MEBIBYTE
_TOO_DEEP = "is nested hundreds of levels deep, which no label file is. Export it again."


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return _read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_JSON_BYTES))
    except RecursionError as error:
        raise InputError(f"{path}: {_TOO_DEEP}") from error
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({error}). Fix it or export it again.") from error


def read_xml(path: Path) -> ElementTree.Element:
    data = _read_bytes(path, MAX_TEXT_BYTES)
    if b"<!ENTITY" in data:
        raise InputError(f"{path}: defines XML entities, which can expand without limit. Remove its DOCTYPE.")
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: is not valid XML ({error}). Fix it, and save it as UTF-8.") from error


def read_yaml(path: Path) -> Any:
    """Every scalar stays a string, so that classes named `no` or `007` keep their names."""
    import yaml

    try:
        return yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except RecursionError as error:
        raise InputError(f"{path}: {_TOO_DEEP}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML ({' '.join(str(error).split())}). Fix it.") from error


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: is over the limit of {limit // MEBIBYTE} MiB. Divide it into several files.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from error
