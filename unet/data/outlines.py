"""Whether a dataset has enough outlines to learn masks from, or only a few strays among its boxes."""

from collections.abc import Sequence
from dataclasses import replace

from unet.data.deciding import untested
from unet.data.inspection import Inspected
from unet.data.problems import Report
from unet.data.readers.entry import BACKGROUND, ERASED, IGNORED, Shape
from unet.errors import counted, some

ENOUGH_OUTLINES = 20
ENOUGH_SHARE = 0.1  # of the objects, in a dataset with fewer outlines than that


def is_object(shape: Shape) -> bool:
    return not shape.crowd and shape.label not in (IGNORED, ERASED, BACKGROUND)


def has_outline(shape: Shape) -> bool:
    return bool(shape.polygons or shape.bitmaps)


def drop_stray_outlines(items: Sequence[Inspected], report: Report) -> None:
    """Leaves the strays their boxes."""
    deciding = untested(items)
    if any(item.mask_contents or item.regions is not None for item in deciding):
        return
    outlined = [item for item in deciding for shape in item.shapes or () if has_outline(shape) and is_object(shape)]
    if not 0 < len(outlined) < ENOUGH_OUTLINES:
        return
    objects = sum(is_object(shape) for item in deciding for shape in item.shapes or ())
    if len(outlined) < ENOUGH_SHARE * objects:
        report.warn(
            outlined[0].entry.file or outlined[0].entry.image,
            f"Took {counted(len(outlined), 'outline')} among {objects:,} objects as boxes. To learn masks, outline "
            f"{ENOUGH_OUTLINES} objects or more.",
        )
        for item in items:
            if item.shapes and any(map(has_outline, item.shapes)):
                item.shapes = [replace(shape, polygons=(), bitmaps=()) for shape in item.shapes]


def note_boxes_among_outlines(items: Sequence[Inspected], report: Report) -> None:
    """Such an object is unknown to the mask, so its author may want to outline it."""
    painted = [item for item in items if item.mask_contents is None and item.regions is None]
    outlined = {shape.label for item in painted for shape in item.shapes or () if has_outline(shape)}
    boxes = [
        (item.entry.own_file, place if shape.id is None else shape.id)
        for item in (painted if outlined else ())
        for place, shape in enumerate(item.shapes or (), 1)
        if shape.label in outlined and is_object(shape) and not has_outline(shape)
    ]
    if boxes:
        examples = some([f"annotation {number} of {file.name}" for file, number in boxes], 3)
        count = counted(len(boxes), "object")
        report.warn(boxes[0][0], f"Masks leave out {count} with only a box, in classes that have outlines: {examples}.")
