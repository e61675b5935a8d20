"""What every kind of result file starts from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from unet.documents.extraction import Extractor, PageFields
from unet.documents.pages import Page
from unet.documents.words import WordSource
from unet.errors import InputError
from unet.inference.objects import cleaned
from unet.inference.options import Options
from unet.inference.preparation import Host, PreparedPage, Preparer, or_error
from unet.inference.tiling import in_groups
from unet.inference.turned_pages import turned_back
from unet.structures.prediction import Prediction
from unet.structures.records import Pixels
from unet.workflows.results.result_folder import MASKS


class PageResult(NamedTuple):
    page: Page
    pixels: Pixels
    prediction: Prediction  # cleaned
    fields: PageFields


@dataclass(frozen=True)
class PageWorker[T]:
    """Takes pages from their files to `write`. Threads may share it, and processes can be sent it."""

    preparer: Preparer
    extractor: Extractor
    words: WordSource | None
    why_no_words: str
    options: Options
    least_score: float | None  # of found boxes, in place of the threshold
    batch_size: int
    write: Callable[[PageResult], T]

    def __call__(self, host: Host, pages: Iterable[Page]) -> tuple[list[T], dict[int, InputError]]:
        """What `write` makes of each page, and by id, what is wrong with the others."""
        written, problems = list[T](), dict[int, InputError]()
        options = self.options if self.least_score is None else replace(self.options, threshold=self.least_score)
        for group in in_groups(self._prepared(host, pages, problems), self.batch_size, lambda each: each.image):
            written += map(self._finish, group, host.predictions([each.image for each in group], options))
        return written, problems

    def _prepared(self, host: Host, pages: Iterable[Page], problems: dict[int, InputError]) -> Iterator[PreparedPage]:
        for page in pages:
            prepared = or_error(partial(self.preparer.prepare_page, host, page, self.words, self.options.threshold))
            if isinstance(prepared, InputError):
                problems[page.id] = prepared
            elif self.words and not prepared.image.given:
                problems[page.id] = InputError(f"{page}: {self.why_no_words}")
            else:
                yield prepared

    def _finish(self, prepared: PreparedPage, prediction: Prediction) -> T:
        prediction = turned_back(prediction, prepared.turn)
        prediction, fields = cleaned(prediction, self.options.min_confidence, self.options.min_area), PageFields()
        if prediction.given is not None and prediction.box_classes:
            fields = self.extractor.page(prediction.given, prediction.links, prepared.page.number)
        return self.write(PageResult(prepared.page, prepared.pixels, prediction, fields))


def needs_picture(page: Page) -> bool:
    """Labelling tools open neither a PDF nor one page of a longer file."""
    return bool(page.dpi) or page.count > 1


def mask_file(page: Page) -> str:
    return f"{MASKS}/{page.name}.png"
