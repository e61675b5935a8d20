"""The demo dataset: generated invoices with boxes, their text, and masks."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from unet.data.demo.layout import make_page
from unet.data.demo.page import BOX_CLASSES, MASK_CLASSES, Item
from unet.data.demo.render import render_image, render_mask
from unet.errors import InputError, RunError

_ANNOTATIONS = "annotations.json"


def write_demo(folder: Path, count: int = 50, seed: int = 0) -> None:
    """Writes a COCO dataset with a masks folder, whole or not at all. One that is already there is left as it is."""
    try:
        if not (folder / _ANNOTATIONS).exists():
            _write_and_move(folder.resolve(), count, seed)
    except OSError as error:
        if not (folder / _ANNOTATIONS).exists():  # else another process finished first
            raise RunError(
                f"Cannot write the demo to {folder}: {error.strerror}. Free some space or fix the folder's permissions."
            ) from error


def _write_and_move(folder: Path, count: int, seed: int) -> None:
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    if names and _ANNOTATIONS not in names:
        raise InputError(f"Cannot write the demo to {folder}, which holds other files. Move or delete that folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.partial-", dir=folder.parent) as scratch:
        draft = Path(scratch, "demo")  # the scratch folder itself is private to this user
        _write_files(draft, count, seed)
        if folder.exists():
            folder.rmdir()  # Windows does not rename onto an empty folder
        draft.rename(folder)


def _write_files(folder: Path, count: int, seed: int) -> None:
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for index in range(count):
        page, name = make_page(seed, index), f"invoice_{index:03}"
        render_image(page).save(folder / "images" / f"{name}.jpg", quality=90)
        render_mask(page).save(folder / "masks" / f"{name}.png", compress_level=3)
        images.append({"id": index + 1, "file_name": f"images/{name}.jpg", "height": page.height, "width": page.width})
        boxes += [{"image_id": index + 1, **_annotation(item)} for item in page.items]
    coco = {
        "info": {"description": "Generated invoices"},
        "images": images,
        "annotations": [{"id": number, **box} for number, box in enumerate(boxes, 1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(BOX_CLASSES, 1)],
    }
    (folder / "masks" / "classes.txt").write_text("\n".join(MASK_CLASSES) + "\n", encoding="utf-8")
    (folder / _ANNOTATIONS).write_text(json.dumps(coco), encoding="utf-8")


def _annotation(item: Item) -> dict[str, Any]:
    box = item.box
    return {
        "category_id": BOX_CLASSES.index(item.label) + 1,
        "bbox": [box.left, box.top, box.width, box.height],
        "area": box.width * box.height,
        "iscrowd": 0,
        "text": item.text,
    }
