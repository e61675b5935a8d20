"""A laid-out invoice. Lengths are in points, so that a scale of DPI / 72 renders it at that DPI."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

BOX_CLASSES = (
    "text",
    "supplier",
    "customer",
    "invoice_number",
    "date",
    "due_date",
    "item",
    "quantity",
    "unit_price",
    "line_total",
    "subtotal",
    "tax",
    "total",
    "iban",
)
MASK_CLASSES = ("background", "logo", "sender", "recipient", "details", "table", "totals", "stamp", "footer")

Colour = tuple[int, int, int]


class Rect(NamedTuple):
    """Pixel edges, as in `Boxes`."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def scaled(self, scale: float) -> "Rect":
        return Rect(*(round(edge * scale) for edge in self))

    def grown(self, by: int) -> "Rect":
        return Rect(self.left - by, self.top - by, self.right + by, self.bottom + by)


@dataclass(frozen=True)
class Item:
    """A word or a short phrase that fills its box."""

    text: str
    label: str  # one of BOX_CLASSES
    box: Rect
    size: int
    weight: float  # added to each side of a stroke, in ems
    colour: Colour


@dataclass(frozen=True)
class Region:
    label: str  # one of MASK_CLASSES
    box: Rect


@dataclass(frozen=True)
class Shape:
    """A rule, a band or a part of the logo."""

    box: Rect
    colour: Colour
    kind: Literal["rectangle", "ellipse", "triangle"] = "rectangle"


@dataclass(frozen=True)
class Stamp:
    """Turned about the centre of its box. It is a mask class, and its word is no item."""

    text: str
    box: Rect
    degrees: float
    oval: bool
    colour: Colour


@dataclass(frozen=True)
class Page:
    height: int
    width: int
    items: tuple[Item, ...]
    regions: tuple[Region, ...]
    shapes: tuple[Shape, ...]
    stamp: Stamp | None
    scan_seed: int  # decides the paper's tint and the noise
