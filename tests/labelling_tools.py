"""Imports pre-labels with a tool's own library, and exports them as the tool would.

It runs in an environment of its own, with the libraries of .ci/labelling-tools.txt: labelling_tools.py JOB FOLDER OUT
"""

import json
import shutil
import sys
from pathlib import Path


def refuse_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise SystemExit(f"A library tried to use the network: {event}")


def cvat(folder, out):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(folder / "annotations.xml"), "cvat")
    dataset.export(str(out), "cvat", save_media=True)


def coco(folder, out):
    import datumaro

    (out / "images/default").mkdir(parents=True)
    (out / "annotations").mkdir()
    shutil.copy(folder / "predictions_for_tools.json", out / "annotations/instances_default.json")
    dataset = datumaro.Dataset.import_from(str(out), "coco_instances")
    names = dataset.categories()[datumaro.AnnotationType.label]
    print(json.dumps({item.id: [names[each.label].name for each in item.annotations] for item in dataset}))


def label_studio(folder, out):
    import numpy as np
    from label_studio_sdk.converter.brush import decode_rle, mask2rle
    from label_studio_sdk.label_interface import LabelInterface

    interface = LabelInterface((folder / "config.xml").read_text(encoding="utf-8"))
    interface.validate()
    tasks = json.loads((folder / "tasks.json").read_text())
    for task in tasks:
        [prediction] = task.pop("predictions")
        errors = interface.validate_prediction(prediction, return_errors=True)
        assert not errors, errors
        for result in prediction["result"]:
            if "rle" in result.get("value", ()):
                size = result["original_height"], result["original_width"]
                result["value"]["rle"] = mask2rle(np.reshape(decode_rle(result["value"]["rle"]), (*size, 4))[..., 3])
        task["annotations"] = [{"result": prediction["result"]}]
    shutil.copytree(folder / "images", out / "images")
    (out / "export.json").write_text(json.dumps(tasks))


if __name__ == "__main__":
    sys.addaudithook(refuse_network)
    {"cvat": cvat, "coco": coco, "label-studio": label_studio}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
