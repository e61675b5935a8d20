"""The found boxes that `unet evaluate` scores, as the list that pycocotools' `loadRes` takes."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unet.files import atomic_file
from unet.structures.boxes import corner_and_size
from unet.structures.prediction import Prediction
from unet.structures.records import Dataset, Record
from unet.structures.spec import ModelSpec
from unet.workflows.results.reorder_buffer import ReorderBuffer, spool_in

logger = logging.getLogger(__name__)


@contextmanager
def coco_results(
    path: Path, dataset: Dataset, records: Sequence[Record], spec: ModelSpec
) -> Iterator[Callable[[str, Prediction], None]]:
    """Gives a function that takes a record's id and its prediction. Ids are the dataset's, wherever it has its own."""
    image_ids = [place if each.image_id is None else each.image_id for place, each in enumerate(records, 1)]
    if len(set(map(str, image_ids))) < len(records):
        logger.warning("These images come from several label files with the same ids. Tell them apart by `file_name`.")
    places = {each.id: place for place, each in enumerate(records)}
    own = dict(zip(dataset.box_classes, dataset.category_ids, strict=True))
    category_ids = [own.get(name) for name in spec.box_classes] or [next(iter(own.values()), 1)]

    def add(name: str, prediction: Prediction) -> None:
        place, found = places[name], prediction.found
        assert found is not None
        lines, masks = [], found.masks
        for row, box in enumerate(corner_and_size(found.boxes.corners).tolist()):
            if (category := category_ids[found.boxes.labels[row]]) is not None:  # no score covers other classes
                result = {"image_id": image_ids[place], "file_name": name, "category_id": category, "bbox": box}
                result["score"] = found.scores[row].item()
                lines.append(json.dumps(result | ({"segmentation": masks[row].rle} if masks else {})))
        spool.add(place, ",\n".join(lines).encode())

    with spool_in(path.parent) as scratch:
        spool = ReorderBuffer(scratch)
        yield add
        with atomic_file(path) as file:
            file.write(b"[")
            for index, lines in enumerate(filter(None, map(spool.get, spool.in_order()))):
                file.write((b",\n" if index else b"\n") + lines)
            file.write(b"\n]\n")
