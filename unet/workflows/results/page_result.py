"""What every kind of result file starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from unet.documents.extraction import Extractor, PageFields
from unet.documents.pages import Page
from unet.imaging.images import alpha_of
from unet.inference.objects import cleaned
from unet.inference.pipeline import Options, PageSource
from unet.structures.prediction import Prediction
from unet.structures.preprocessing import Size
from unet.structures.records import Pixels
from unet.workflows.results.result_folder import MASKS


class PageResult(NamedTuple):
    page: Page
    size: Size
    prediction: Prediction  # cleaned
    fields: PageFields
    load: Callable[[], Pixels]


@dataclass(frozen=True)
class PageFinisher[T]:
    """All that is done for one page after the model. Threads may share it, and processes can be sent it."""

    options: Options
    extractor: Extractor
    write: Callable[[PageResult], T]

    def __call__(self, result: tuple[PageSource, Prediction]) -> T:
        page, size, kept = result[0]
        prediction = cleaned(result[1], self.options.min_confidence, self.options.min_area)
        alpha, fields = alpha_of(self.extractor.spec.preprocessing.channels, "transparency"), PageFields()
        if prediction.given is not None and prediction.box_classes:
            fields = self.extractor.page(prediction.given, prediction.links, page.number)
        # Decoded again unless it was kept, so that no large image waits in memory for the model.
        load = cache(lambda: page.load(alpha) if kept is None else kept)
        return self.write(PageResult(page, size, prediction, fields, load))


def needs_picture(page: Page) -> bool:
    """Labelling tools open neither a PDF nor one page of a longer file."""
    return bool(page.dpi) or page.count > 1


def mask_file(page: Page) -> str:
    return f"{MASKS}/{page.name}.png"
