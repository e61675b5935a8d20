"""Generated invoices as labelled scans and as PDFs, for the benchmarks and the tests."""

import io
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from unet.data.demo.layout import make_page
from unet.data.demo.page import Page
from unet.data.demo.render import render_image

FIELDS = ("invoice_number", "date", "total")

Sheet = tuple[str, bytes, bytes]  # a PDF page: entries of its dictionary, its content, and its image's object


def write_scans(folder: Path, count: int, seed: int, dpi: int) -> None:
    """A COCO dataset with a rectangle, and the true text, for each of FIELDS."""
    folder.mkdir(parents=True)
    images, annotations = [], []
    for index in range(count):
        page, name = make_page(seed, index), f"scan_{index:04}.jpg"
        render_image(page, dpi / 72).save(folder / name, quality=85)
        images.append({"id": index, "file_name": name})
        for item in (item for item in page.items if item.label in FIELDS):
            box = item.box.grown(1).scaled(dpi / 72)
            place = {"image_id": index, "bbox": [box.left, box.top, box.width, box.height]}
            annotations.append(place | {"category_id": FIELDS.index(item.label), "text": item.text})
    categories = [{"id": index, "name": name} for index, name in enumerate(FIELDS)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")


def true_values(page: Page) -> list[tuple[str, str]]:
    return [(item.label, item.text) for item in page.items if item.label in FIELDS]


def scanned(page: Page, dpi: int) -> Sheet:
    """A picture of the page, without a text layer."""
    return picture_sheet(render_image(page, dpi / 72), page.width, page.height)


def picture_sheet(image: Image.Image, width: int, height: int, more: bytes = b"") -> Sheet:
    jpeg = io.BytesIO()
    image.convert("RGB").save(jpeg, "JPEG", quality=85)
    header = f"/Subtype/Image/Width {image.width}/Height {image.height}/ColorSpace/DeviceRGB/BitsPerComponent 8"
    content = b"q %d 0 0 %d 0 0 cm /Scan Do Q " % (width, height) + more
    return f"/MediaBox[0 0 {width} {height}]", content, stream(jpeg.getvalue(), f"{header}/Filter/DCTDecode")


def typeset(page: Page) -> Sheet:
    """The page as real text in Helvetica, over its bands and rules, as an invoicing program would write it."""
    content = [
        _fill(shape.colour) + f"{box.left} {page.height - box.bottom} {box.width} {box.height} re f"
        for shape in page.shapes
        if (box := shape.box)
    ]
    for item in page.items:
        place = f"{item.box.left + 1} {page.height - item.box.top - 0.84 * item.size:.1f}"
        text = item.text.encode("cp1252").hex()
        content.append(_fill(item.colour) + f"BT /Font {0.95 * item.size:.1f} Tf {place} Td <{text}> Tj ET")
    return f"/MediaBox[0 0 {page.width} {page.height}]", "\n".join(content).encode(), b"null"


def _fill(colour: Sequence[int]) -> str:
    return " ".join(f"{part / 255:.3f}" for part in colour) + " rg "


def stream(data: bytes, entries: str = "") -> bytes:
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (entries.encode(), len(data), data)


def write_pdf(path: Path, sheets: Iterable[Sheet], catalog: str = "", trailer: str = "") -> Path:
    """The first page is object 4, and its image object 6."""
    objects = [f"<</Type/Catalog/Pages 2 0 R{catalog}>>".encode(), b""]
    objects.append(b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>")
    for entries, content, image in sheets:
        first = len(objects) + 1
        resources = f"/Resources<</Font<</Font 3 0 R>>/XObject<</Scan {first + 2} 0 R>>>>"
        page = f"<</Type/Page/Parent 2 0 R{entries}{resources}/Contents {first + 1} 0 R>>"
        objects += [page.encode(), stream(zlib.compress(content), "/Filter/FlateDecode"), image]
    kids = [f"{number} 0 R" for number in range(4, len(objects), 3)]
    objects[1] = f"<</Type/Pages/Kids[{' '.join(kids)}]/Count {len(kids)}>>".encode()
    with path.open("wb") as file:
        file.write(b"%PDF-1.4\n")
        table = [b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)]
        for number, body in enumerate(objects, 1):
            table.append(b"%010d 00000 n \n" % file.tell())
            file.write(b"%d 0 obj\n%s\nendobj\n" % (number, body))
        end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{file.tell()}\n%%EOF\n"
        file.write(b"".join(table) + end.encode())
    return path
