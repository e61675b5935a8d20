"""Small COCO folders of painted boxes, and the commands run on them."""

import json

from click.testing import CliRunner
from PIL import Image

from tests.inference_builders import painted, two_boxes
from unet.cli import main
from unet.structures.boxes import Boxes


def unet_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_coco(folder, count=3, first=0, categories=((1, "plain"), (2, "total")), text="12.50", labels=(0, 1)):
    """Red and green boxes, labelled as the `categories` at `labels`, and masks of the classes left and right."""
    (folder / "masks").mkdir(parents=True)
    (folder / "masks/classes.txt").write_text("background\nleft\nright\n")
    images, annotations = [], []
    for index in range(first, first + count):
        boxes, name = two_boxes(index), f"page{index}.png"
        image, mask = painted((64, 64), boxes)
        Image.fromarray(image).save(folder / name)
        Image.fromarray(mask).save(folder / "masks" / name)
        images.append({"id": index, "file_name": name, "mask_file": f"masks/{name}", "height": 64, "width": 64})
        annotations += coco_rows(index, Boxes.of(boxes.corners, [categories[i][0] for i in labels], ["word", text]))
    coco = {"images": images, "annotations": annotations, "categories": [{"id": i, "name": n} for i, n in categories]}
    (folder / "annotations.json").write_text(json.dumps(coco))
    return folder


def coco_rows(image_id, boxes):
    return [
        {"image_id": image_id, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0], "text": text}
        for (x0, y0, x1, y1), label, text in zip(
            boxes.corners.tolist(), boxes.labels.tolist(), boxes.texts, strict=True
        )
    ]
