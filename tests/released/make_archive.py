"""Stores what a release writes, so that tests can open it in every later one.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_archive.py tests/released/NAME.zip

The release's own commands make every file. To keep the archive small, most weights start at zero and stay there.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import BertConfig, BertModel, BertTokenizer

import unet
from unet.cli import main
from unet.training.weights import Weights

FOLDER = Path("/tmp/released")  # runs store absolute paths
TINY = [
    *("UNet.encoder = 'test_resnet'", "UNet.pretrained = False", "Precision.opt_level = 'O0'"),
    *("Data.image_size = 96", "Data.batch_size = 2", "Data.workers = 0", "Optimizer.learning_rate = 0.02"),
]
WORDS = ["Data.ocr = 'dataset'", "UNet.text_encoder = 'language'", "Criterion.detection_weight = 0"]
SWEEP = [
    *("Sweep.space = {'Optimizer.weight_decay': [0.0, 0.01, 0.1]}", "Sweep.sampler = 'grid'", "Sweep.trials = 2"),
    *("Sweep.keep_checkpoints = 1", "Sweep.trials_per_device = 1", "Criterion.box_weight = 0", "Trainer.epochs = 2"),
]
BOXES, TEXTS = [(8, 6, 36, 24), (50, 36, 84, 58)], ["total", "12.50"]


def keep_weights_sparse():
    """A few weights in each row survive, and only they get gradients."""
    build, add, steps = Weights.__init__, Weights.add, count()

    def build_sparse(self, template, *rest):
        for weight in (each for each in template.parameters() if each.ndim > 1):
            size = weight[0].numel()
            kept = torch.rand(len(weight), size).argsort(1) < (16 if len(weight) < 20 else 1)
            weight.data.mul_((size / kept[0].sum()) ** 0.5).masked_fill_(~kept.view(weight.shape), 0)
        build(self, template, *rest)

    def add_sparse(self, gradients, terms):
        if next(steps) == int(os.environ.get("STOP_AFTER", -1)):
            os.kill(os.getpid(), signal.SIGTERM)
        pairs = zip(gradients, self.parameters.values(), strict=True)
        add(self, [each.where(weight != 0, 0) if weight.ndim > 1 else each for each, weight in pairs], terms)

    Weights.__init__, Weights.add = build_sparse, add_sparse


def write_data():
    """Ten pictures of a red triangle and a green diamond: as COCO polygons with text, and as FUNSD words."""
    random = np.random.default_rng(0)
    coco = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "label"}, {"id": 7, "name": "amount"}]}
    for folder in ("shapes", "forms"):
        Path(folder).mkdir()
    for number in range(10):
        image, form = np.full((64, 96, 3), 200 + 5 * number, np.uint8), []
        for row, category in enumerate(coco["categories"]):
            left, top, right, bottom = box = (BOXES[row] + np.tile(random.integers(-5, 6, 2), 2)).tolist()
            x, y = (left + right) // 2, (top + bottom) // 2
            polygon = [left, y, x, top, right, y, x, bottom] if row else [left, bottom, x, top, right, bottom]
            cv2.fillPoly(image, [np.reshape(polygon, (-1, 2))], (200 * (1 - row), 160 * row, 30))
            labels = {"bbox": [left, top, right - left, bottom - top], "segmentation": [polygon], "text": TEXTS[row]}
            coco["annotations"].append({"image_id": number, "category_id": category["id"], **labels})
            word = {"box": box, "text": TEXTS[row]}
            form.append({"label": category["name"], "words": [word], **word})
        coco["images"].append({"id": number, "file_name": f"{number}.png", "height": 64, "width": 96})
        for folder in ("shapes", "forms"):
            Image.fromarray(image).save(f"{folder}/{number}.png")
        Path(f"forms/{number}.json").write_text(json.dumps({"form": form}))
    Path("shapes/annotations.json").write_text(json.dumps(coco))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "total", "12", ".", "50"]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained("language")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=64, **sizes)).save_pretrained("language")


def run(command, data, folder, params, **variables):
    options = [word for param in (*TINY, *params) for word in ("--gin-param", param)]
    arguments = [sys.executable, __file__, command, "--data", data, "--run-dir", folder, *options]
    subprocess.run(arguments, env=os.environ | {"SPARSE": "1"} | variables)


def predicted(run_name):
    model = unet.load(run_name, device="cpu")
    unit = "words" if run_name == "words" else "entities"
    prediction = model.predict("shapes/0.png", BOXES, TEXTS, boxes_are=unit, threshold=0, probabilities=True)
    values = {"given": prediction.given.probabilities, "threshold": model.score_threshold}
    if prediction.mask is not None:
        values["mask"] = prediction.mask_probabilities[:, ::5, ::5]
        values |= {"corners": prediction.found.boxes.corners[:5], "scores": prediction.found.scores[:5]}
    return {name: np.asarray(value, np.float64).round(5).tolist() for name, value in values.items()}


def make(archive):
    FOLDER.mkdir()
    os.chdir(FOLDER)
    write_data()
    run("train", "shapes", "finished", ["Trainer.epochs = 40"])
    run("train", "shapes", "stopped", ["Trainer.epochs = 3", "UNet.dropout = 0.1"], STOP_AFTER="5")
    run("train", "forms", "words", ["Trainer.epochs = 8", *WORDS])
    run("sweep", "shapes", "sweep", SWEEP)
    expected = {"predicted": {name: predicted(name) for name in ("finished", "stopped", "words")}}
    resumed = unet.train(run_dir=shutil.copytree("stopped", "resumed"), resume=True)
    expected["resumed"] = resumed.metrics["history"]
    Path("expected.json").write_text(json.dumps(expected))
    for folder in ("resumed", *Path().rglob("tensorboard")):
        shutil.rmtree(folder, ignore_errors=True)
    with ZipFile(archive, "w", ZIP_LZMA) as file:
        for path in sorted(Path().rglob("*")):
            file.write(path)


if os.environ.get("SPARSE"):  # also in a sweep's own processes, which import this file again
    keep_weights_sparse()

if __name__ == "__main__":
    if os.environ.get("SPARSE"):
        main()
    make(Path(sys.argv[1]).resolve())
