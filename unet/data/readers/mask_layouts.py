"""The layouts of masks that need no `Data.pairs`. Each is a pair of patterns for file names without their endings."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from unet.data.readers.entry import IGNORED
from unet.data.readers.patterns import Pairing, Pattern


@dataclass(frozen=True, eq=False)
class MaskLayout:
    image: Pattern
    mask: Pattern
    beside: bool = False  # the mask's name is enough, so it may lie among the images
    folder: str = ".*"  # what the mask's folder must be called
    holds_objects: bool = False
    classes: Mapping[int, str] | None = None  # of each value, where the layout fixes them


_CITYSCAPES_SCORED = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
_IMAGE_WORD = "(?:image|img|sat)"

SAME_NAME = MaskLayout(Pattern("{name}"), Pattern("{name}"))
NNUNET = MaskLayout(Pattern("{name}_0000"), Pattern("{name}"), folder="labelsT[rs]")
_ENDING = Pattern(r"{name}[_.-](?:mask(?:_\d)?|gt|seg|segmentation|labels?|l)")
_START = Pattern(r"(?:mask|gt|seg|label)(?:[_.-]|(?=\d)){name}")
_CELLPOSE = Pattern("{name}_masks")
_WITH_WORD = Pattern(rf"{{name}}[_.-]{_IMAGE_WORD}")
LAYOUTS = (
    SAME_NAME,
    MaskLayout(SAME_NAME.image, _ENDING, beside=True),
    MaskLayout(_WITH_WORD, _ENDING, beside=True),
    MaskLayout(SAME_NAME.image, _START),
    MaskLayout(Pattern(rf"{_IMAGE_WORD}[_.-]?{{name}}"), _START),
    MaskLayout(SAME_NAME.image, _CELLPOSE, beside=True, holds_objects=True),
    MaskLayout(_WITH_WORD, _CELLPOSE, beside=True, holds_objects=True),
    NNUNET,
    MaskLayout(
        Pattern("{name}_leftImg8bit"),
        Pattern("{name}_gtFine_labelIds"),
        beside=True,
        classes={value: _CITYSCAPES_SCORED.get(value, IGNORED) for value in range(34)},
    ),
)
_BY_PRODUCT = re.compile(r"_(gtFine_(color|instanceIds|\w+TrainIds)\.png|gtCoarse_\w+\.png|flows\.tif)$")
_BESIDE = Pattern("|".join({each.mask.expression.replace("{name}", ".+") for each in LAYOUTS if each.beside}))


def is_by_product(name: str) -> bool:
    """What Cityscapes and Cellpose keep beside the masks that are read."""
    return _BY_PRODUCT.search(name) is not None


class KnownNames:
    """Pairs masks with the images of these `stems`, by the first layout that fits."""

    def __init__(self, stems: Collection[str]) -> None:
        self._stems = stems
        self._pairing = cache(lambda layout: Pairing(layout.image, layout.mask, stems))

    def find(self, stem: str, folder: str, beside: bool = False) -> tuple[MaskLayout, str] | None:
        """The layout and the image's stem for a mask of that stem."""
        if beside and _BESIDE.match(stem) is None:
            return None
        if not beside and stem in self._stems:  # the usual case needs no index
            return SAME_NAME, stem
        for layout in LAYOUTS[1:]:
            fits = (layout.beside or not beside) and layout.mask.match(stem) and re.fullmatch(layout.folder, folder)
            if fits and (found := self._pairing(layout).match(stem)):
                return layout, min(found.images)
        return None
