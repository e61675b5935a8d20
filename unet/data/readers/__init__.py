"""A reader is a function from a `Source` to `Entry`s. `Data.reader` takes any such function."""

from unet.data.readers.entry import Bitmap, Entry, Shape
from unet.data.readers.source import Source

__all__ = ["Bitmap", "Entry", "Shape", "Source"]
