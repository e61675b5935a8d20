"""Average precision as pycocotools computes it."""

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_ap(truths, founds):
    """Both are lists of COCO annotations."""
    everything = truths + founds
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in {row["image_id"] for row in everything}],
        "categories": [{"id": category} for category in {row["category_id"] for row in everything}],
        "annotations": [{"iscrowd": 0, "area": 1, **row, "id": index} for index, row in enumerate(truths, 1)],
    }
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(founds), "bbox")
    evaluation.params.maxDets = [10_000]
    evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return {"ap": precision[precision > -1].mean(), "ap50": precision[0][precision[0] > -1].mean()}
