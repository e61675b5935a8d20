"""Formats that are known but not read, and the way out of each."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unet.data.readers.source import Source

_FILES_OPENED = 20  # of each suffix
_OWN_READER = "or read it with a few lines as Data.reader (docs/data.md)"
_AS_COCO = f"Export it as COCO, {_OWN_READER}."
_CONVERT = f"Convert it to COCO, {_OWN_READER}."
_AS_IMAGES = "Save each slice and its mask as a PNG or TIFF, in images/ and masks/."


class Unread(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    start: str  # a pattern for the start of such a file
    way_out: str


_UNREAD = (
    Unread("an archive", (".zip", ".tar", ".tgz", ".rar", ".7z"), "", "Unpack it, and point --data at the folder."),
    Unread("VGG Image Annotator's format", (".json", ".csv"), r"shape_attributes|_via_settings", _AS_COCO),
    Unread("Supervisely's format", (".json",), r'"classTitle"', _AS_COCO),
    Unread("V7 Darwin's format", (".json",), r"darwin-json|darwin\.v7labs", _AS_COCO),
    Unread("Datumaro's format", (".json",), r'"dm_format_version"|"label_id"', _AS_COCO),
    Unread("Create ML's format", (".json",), r'"coordinates"\s*:\s*\{', _AS_COCO),
    Unread("Labelbox's format", (".json", ".ndjson"), r'"data_row"|"Labeled Data"', _CONVERT),
    Unread("Label Studio's JSON-MIN", (".json", ".csv"), r"annotation_id", "Export it as JSON."),
    Unread("GeoJSON", (".json", ".geojson"), r'"FeatureCollection"|"geometry"', _CONVERT),
    Unread("KITTI's format", (".txt",), r"\A[A-Za-z]\S*( -?[\d.]+){14}", _AS_COCO),
    Unread("ICDAR's format", (".txt",), r"\A\W?(-?\d+,){8}", _CONVERT),
    Unread("a table of boxes", (".csv", ".tsv"), r"(?i)\A.*(x_?min|\bx1\b|bbox|\bleft\b)", _CONVERT),
    Unread("a table of run lengths", (".csv",), r"(?i)\A.*(EncodedPixels|\brle)", _CONVERT),
    Unread("a TFRecord", (".tfrecord", ".tfrecords", ".record"), "", _AS_COCO),
    Unread("a Parquet or Arrow table", (".parquet", ".arrow"), "", "Save its images as files, and its labels as COCO."),
    Unread("an ImageJ ROI", (".roi",), "", "Save the regions as a label image, in masks/."),
    Unread("a volume or a DICOM file", (".nii", ".nii.gz", ".nrrd", ".mha", ".dcm"), "", _AS_IMAGES),
    Unread("an array", (".npy", ".npz", ".mat", ".h5", ".hdf5"), "", _AS_IMAGES),
    Unread("an archive", (".tar.gz",), "", "Unpack it, and point --data at the folder."),
)


def name_unread(source: Source, among: Collection[Path] | None = None) -> str | None:
    """A sentence on the first file that is in such a format. An archive may be left from unpacking, so it is last."""
    for known in sorted(_UNREAD, key=lambda each: each.name == "an archive"):
        for suffix in known.suffixes:
            files = [source.path] if source.path.is_file() else source.files(suffix[suffix.rfind(".") :])
            files = [file for file in files if among is None or file in among]
            for file in [file for file in files if file.name.lower().endswith(suffix)][:_FILES_OPENED]:
                if re.search(known.start, _start_of(file)):
                    return f"{file} is {known.name}, which is not read. {known.way_out}"
    return None


def _start_of(file: Path) -> str:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(16384).decode(errors="replace")
    return ""
