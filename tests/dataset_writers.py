"""Small datasets on disk. Each writer stores the same labels in its own format."""

import json
import zlib
from itertools import product
from urllib.parse import quote
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from unet.data.dataset import load_dataset
from unet.settings import Data

HEIGHT, WIDTH = 24, 40
CLASSES = ("cat", "dög")
BOXES = (("cat", (4, 2, 20, 12)), ("dög", (10, 6, 30, 18)))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path


def write_image(path, pixels=None, **options):
    """Noise that depends on the file's name and folder, unless `pixels` are given."""
    if pixels is None:
        rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
        pixels = rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def coco_document(names, annotations=None):
    """`annotations` go on every image."""
    if annotations is None:
        annotations = [
            {"category_id": 3 + 4 * CLASSES.index(label), "bbox": [left, top, right - left, bottom - top]}
            for label, (left, top, right, bottom) in BOXES
        ]
    return {
        "images": [{"id": i, "file_name": f"{n}.png", "height": HEIGHT, "width": WIDTH} for i, n in enumerate(names)],
        "annotations": [{"image_id": i, **each} for i in range(len(names)) for each in annotations],
        "categories": [{"id": 3, "name": CLASSES[0]}, {"id": 7, "name": CLASSES[1]}],
    }


def write_coco(folder, names, annotations=None):
    for name in names:
        write_image(folder / "images" / f"{name}.png")
    return [write(folder / "annotations.json", coco_document(names, annotations))]


def write_voc(folder, names):
    objects = "".join(
        f"<object><name>{escape(label)}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
        f"<ymax>{bottom}</ymax></bndbox><part><name>head</name></part></object>\n"
        for label, (left, top, right, bottom) in BOXES
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    for name in names:
        write_image(folder / "JPEGImages" / f"{name}.png")
    return [write(folder / "Annotations" / f"{n}.xml", f"<annotation>\n{size}{objects}</annotation>") for n in names]


def write_yolo(folder, names):
    lines = "".join(
        f"{CLASSES.index(label)} {(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT} "
        f"{(right - left) / WIDTH} {(bottom - top) / HEIGHT}\n"
        for label, (left, top, right, bottom) in BOXES
    )
    for name in names:
        write_image(folder / "images" / f"{name}.png")
    write(folder / "classes.txt", "\n".join(CLASSES))
    return [write(folder / "labels" / f"{name}.txt", lines) for name in names]


def write_labelme(folder, names, shapes=None):
    shapes = shapes or [{"label": name, "shape_type": "rectangle", "points": [b[:2], b[2:]]} for name, b in BOXES]
    for name in names:
        write_image(folder / f"{name}.png")
    size = {"imageHeight": HEIGHT, "imageWidth": WIDTH}
    return [write(folder / f"{n}.json", {"shapes": shapes, "imagePath": f"C:\\me\\{n}.png", **size}) for n in names]


def write_funsd(folder, names):
    form = [{"box": box, "label": label, "text": f"a {label}", "words": []} for label, box in BOXES]
    for name in names:
        write_image(folder / "images" / f"{name}.png")
    return [write(folder / "annotations" / f"{name}.json", {"form": form}) for name in names]


def write_cvat(folder, names, shapes=None):
    corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'
    shapes = shapes or "".join(f'<box label="{label}" {corners.format(*box)}/>\n' for label, box in BOXES)
    for name in names:
        write_image(folder / "images" / f"{name}.png")
    images = "".join(f'<image name="{n}.png" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>\n' for n in names)
    return [write(folder / "annotations.xml", f"<annotations>\n<version>1.1</version>{images}</annotations>")]


def label_studio_result(kind, value, region):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"id": region, "type": kind, "from_name": "label", "to_name": "image", "value": value, **size}


def write_label_studio(folder, names, *annotations):
    """Each of `annotations` is a list of results, and goes on every image."""
    boxes = []
    for label, (left, top, right, bottom) in BOXES:
        x, y, width, height = np.array([left, top, right - left, bottom - top]) * 100 / ((WIDTH, HEIGHT) * 2)
        value = {"x": x, "y": y, "width": width, "height": height, "rectanglelabels": [label]}
        boxes.append(label_studio_result("rectanglelabels", value, label))
    for name in names:
        write_image(folder / "images" / f"{name}.png")
    done = [{"result": results, "created_at": f"202{year}"} for year, results in enumerate(annotations or [boxes])]
    tasks = [{"data": {"image": f"/data/upload/1/0a1b2c3d-{quote(n)}.png"}, "annotations": done} for n in names]
    return [write(folder / "project-1.json", tasks)]


def write_panoptic(folder, names):
    drawn = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for number, (_, (left, top, right, bottom)) in enumerate(BOXES, 1):
        drawn[top:bottom, left:right, 0] = number
    document = coco_document(names)
    segments = [{"id": number, "category_id": each["id"]} for number, each in enumerate(document["categories"], 1)]
    document["categories"] = [{**each, "isthing": 1} for each in document["categories"]]
    document["annotations"] = [
        {"image_id": index, "file_name": f"{name}-ids.png", "segments_info": segments}
        for index, name in enumerate(names)
    ]
    for name in names:
        write_image(folder / "images" / f"{name}.png")
        write_image(folder / "panoptic" / f"{name}-ids.png", drawn)
    return [write(folder / "panoptic.json", document)]


def write_pairs(folder, names):
    """For Data.pairs = ('images/{name}.png', 'drawn/{class}/{name}-*.png')."""
    files = []
    for name, (label, (left, top, right, bottom)) in product(names, BOXES):
        drawn = np.zeros((HEIGHT, WIDTH), np.uint8)
        drawn[top:bottom, left:right] = 255
        write_image(folder / "images" / f"{name}.png")
        files.append(write_image(folder / "drawn" / label / f"{name}-1.png", drawn))
    return files


def write_masks(folder, masks, classes=None):
    """`masks` by name. `classes` is the text of masks/classes.txt."""
    for name, mask in masks.items():
        write_image(folder / "images" / f"{name}.png")
        write_image(folder / "masks" / f"{name}.png", mask)
    if classes:
        write(folder / "masks" / "classes.txt", classes)


def stripes(*values, dtype=np.uint8):
    """A mask with ten columns for each value or colour after the first, which fills the rest."""
    mask = np.full((HEIGHT, WIDTH, *np.shape(values[0])), values[0], dtype)
    for index, value in enumerate(values[1:]):
        mask[:, 10 * index : 10 * index + 10] = value
    return mask


def load(path, splits=None, **settings):
    paths = [str(each) for each in path] if isinstance(path, list) else str(path)
    return load_dataset(Data(path=paths, **settings), 42, splits)


def records(dataset):
    return sorted((record for split in dataset.splits.values() for record in split), key=lambda record: record.id)


def stems(dataset):
    return {name: sorted(record.image.stem for record in split) for name, split in dataset.splits.items()}


def named_boxes(dataset, record):
    corners = record.boxes.corners.round(3).tolist()
    return tuple(
        (dataset.box_classes[label], tuple(box)) for label, box in zip(record.boxes.labels, corners, strict=True)
    )


def mask_of(record):
    return record.mask.render(record.height, record.width)


def notes(dataset):
    return "\n".join(f"{problem.file}: {problem.message}" for problem in dataset.problems)
