"""A page in the making: one supplier's house style, and what has been placed so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from unet.data.demo.lettering import text_extent
from unet.data.demo.page import Colour, Item, Page, Rect, Region, Shape, Stamp

LEFT, RIGHT = 0.0, 1.0  # the share of a text's width that lies left of its x
WHITE = (255, 255, 255)
RULE = (165, 165, 170)
_ACCENTS = ((24, 68, 130), (16, 104, 96), (140, 36, 44), (84, 52, 128), (164, 82, 16), (48, 56, 68), (44, 100, 44))
_INKS = ((16, 16, 16), (36, 36, 42), (22, 30, 54), (48, 44, 40))


class Sheet:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.height, self.width = random.randint(752, 768), random.randint(560, 576)
        self.left = random.randint(28, 40)
        self.right = self.width - self.left
        self.size = random.choice((12, 13, 13))
        self.pitch = self.size + random.randint(6, 8)
        self.ink, self.accent = random.choice(_INKS), random.choice(_ACCENTS)
        self.tint = lightened(self.accent, random.uniform(0.86, 0.93))
        self.heading = random.choice((self.ink, self.accent))
        self._stretch = random.uniform(0.94, 1.04)
        self._bold = random.uniform(0.018, 0.028)
        self._items: list[Item] = []
        self._regions: list[Region] = []
        self.shapes: list[Shape] = []
        self.stamp: Stamp | None = None

    def write(
        self,
        text: str,
        x: int,
        top: int,
        label: str = "text",
        *,
        align: float = LEFT,
        larger: int = 0,
        bold: bool = False,
        colour: Colour | None = None,
    ) -> Rect:
        size = self.size + larger
        width, height = text_extent(text, size)
        width = round(width * self._stretch)
        left = x - round(align * width)
        box = Rect(left, top, left + width, top + height)
        self._items.append(Item(text, label, box, size, self._bold if bold else 0, colour or self.ink))
        return box

    def write_lines(self, lines: tuple[str, ...], x: int, top: int, align: float = LEFT) -> int:
        """Returns the top of the next line."""
        for row, line in enumerate(lines):
            self.write(line, x, top + row * self.pitch, align=align)
        return top + len(lines) * self.pitch

    def fill(self, box: Rect, colour: Colour) -> None:
        self.shapes.append(Shape(box, colour))

    def rule(self, left: int, right: int, y: int, colour: Colour = RULE, thickness: int = 1) -> None:
        self.fill(Rect(left, y, right, y + thickness), colour)

    @contextmanager
    def region(self, label: str) -> Iterator[None]:
        """Marks the rectangle around all that is placed inside the block."""
        items, shapes = len(self._items), len(self.shapes)
        yield
        boxes = [item.box.grown(5) for item in self._items[items:]] + [shape.box for shape in self.shapes[shapes:]]
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        self._regions.append(Region(label, Rect(min(lefts), min(tops), max(rights), max(bottoms))))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def page(self) -> Page:
        placed = tuple(self._items), tuple(self._regions), tuple(self.shapes)
        return Page(self.height, self.width, *placed, self.stamp, self.random.getrandbits(32))


def lightened(colour: Colour, share: float) -> Colour:
    red, green, blue = (round(value + (255 - value) * share) for value in colour)
    return red, green, blue
