import errno
import json
from collections import Counter
from decimal import Decimal
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from unet.data import demo
from unet.data.demo import write_demo
from unet.data.demo.layout import make_page
from unet.data.demo.page import BOX_CLASSES, MASK_CLASSES
from unet.data.demo.render import render_image, render_mask
from unet.errors import InputError, RunError


@pytest.fixture(scope="module")
def pages():
    return [make_page(0, index) for index in range(50)]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def amounts(page, label):
    return [Decimal(item.text.split()[0].strip("$").replace(",", "")) for item in page.items if item.label == label]


def test_writes_coco_with_text_and_masks(tmp_path):
    write_demo(tmp_path, count=4)
    coco = COCO(tmp_path / "annotations.json")
    assert len(coco.imgs) == 4 and len(coco.cats) == 14
    assert all(box["text"] and "segmentation" not in box for box in coco.anns.values())
    names = (tmp_path / "masks/classes.txt").read_text().splitlines()
    assert len(names) == 9 and names[0] == "background"
    values = set()
    for entry in coco.imgs.values():
        path = tmp_path / entry["file_name"]
        with Image.open(path) as image, Image.open(tmp_path / "masks" / f"{path.stem}.png") as mask:
            assert image.size == mask.size == (entry["width"], entry["height"])
            values |= set(np.unique(mask))
            for box in coco.imgToAnns[entry["id"]]:
                x, y, width, height = box["bbox"]
                if coco.cats[box["category_id"]]["name"] == "total":
                    assert (np.asarray(mask)[y : y + height, x : x + width] == names.index("totals")).all()
    assert values == set(range(9))


def test_the_seed_decides_every_byte(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_demo(tmp_path / name, count=1, seed=seed)
    assert files(tmp_path / "a") == files(tmp_path / "b") != files(tmp_path / "c")


def test_most_boxes_are_text_and_every_class_is_on_most_pages(pages):
    labels = Counter(item.label for page in pages for item in page.items)
    assert labels["text"] > labels.total() / 2
    for page in pages:
        assert 40 <= len(page.items) <= 80
        assert {item.label for item in page.items} == set(BOX_CLASSES)
        assert {region.label for region in page.regions} == set(MASK_CLASSES) - {"background", "stamp"}
    assert sum(page.stamp is not None for page in pages) > 35


def test_nothing_overlaps_or_leaves_the_page(pages):
    for page in pages:
        stamp = [page.stamp] if page.stamp else []
        for parts in ([*page.items, *stamp], [*page.regions, *stamp]):
            boxes = [part.box for part in parts]
            assert all(0 <= b.left < b.right <= page.width and 0 <= b.top < b.bottom <= page.height for b in boxes)
            for a, b in combinations(boxes, 2):
                assert a.right <= b.left or b.right <= a.left or a.bottom <= b.top or b.bottom <= a.top


def test_sums_add_up(pages):
    for page in pages:
        lines = [
            count * price for count, price in zip(*(amounts(page, c) for c in ("quantity", "unit_price")), strict=True)
        ]
        assert lines == amounts(page, "line_total")
        assert [sum(lines)] == amounts(page, "subtotal")
        assert [sum(lines) + amounts(page, "tax")[0]] == amounts(page, "total")


@pytest.mark.parametrize("scale", [1, 200 / 72])
def test_boxes_fit_their_ink_at_any_scale(pages, scale):
    page = pages[2]
    image = render_image(page, scale)
    assert image.size == render_mask(page, scale).size == (round(page.width * scale), round(page.height * scale))
    for item in page.items:
        crop = np.asarray(image.crop(item.box.scaled(scale)).convert("L")).astype(int)
        ink = abs(crop - crop[-1, -1]) > 40
        columns, rows = np.flatnonzero(ink.any(axis=0)), np.flatnonzero(ink.any(axis=1))
        assert np.ptp(columns) + 1 >= crop.shape[1] - 7 * scale, item
        assert np.ptp(rows) + 1 >= crop.shape[0] / 2, item


def test_an_existing_demo_is_left_alone(tmp_path):
    write_demo(tmp_path, count=1)
    before = files(tmp_path)
    write_demo(tmp_path, count=2, seed=5)
    assert files(tmp_path) == before


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        write_demo(tmp_path, count=1)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def full_disk(page):
        assert not (tmp_path / "demo").exists()  # what a kill at this moment would leave
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(demo, "render_mask", full_disk)
    with pytest.raises(RunError, match="No space left"):
        write_demo(tmp_path / "demo", count=1)
    assert not list(tmp_path.iterdir())


def test_the_first_of_two_writers_wins(tmp_path, monkeypatch):
    def overtaken(page):
        monkeypatch.undo()
        write_demo(tmp_path / "demo", count=2)
        return render_mask(page)

    monkeypatch.setattr(demo, "render_mask", overtaken)
    write_demo(tmp_path / "demo", count=1)
    assert len(json.loads((tmp_path / "demo/annotations.json").read_text())["images"]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]
