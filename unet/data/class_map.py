"""`Data.class_map`: renaming, merging and dropping classes, and asking about names that may mean no class."""

import re
from collections.abc import Collection
from dataclasses import replace

from unet.data.readers.entry import ERASED, IGNORED, Shape, class_name
from unet.errors import InputError, some
from unet.settings import Data

_MAY_BE_UNSCORED = re.compile(r"_*(void|ignored?|ignore[_ ]?(label|regions?)|unlabell?ed)_*", re.IGNORECASE)


class ClassMap:
    def __init__(self, settings: Data) -> None:
        self._stated = settings.class_map or {}
        try:
            self._names = {
                class_name(old): ERASED if new is None else class_name(new) for old, new in self._stated.items()
            }
        except ValueError as error:
            raise InputError(f"Data.class_map: {error}. Write None to make a class background.") from error

    def __bool__(self) -> bool:
        return bool(self._names)

    def name(self, name: str) -> str:
        """ERASED for a class that is dropped."""
        return self._names.get(name, name)

    def shapes(self, shapes: list[Shape] | None) -> list[Shape] | None:
        if not shapes:
            return shapes
        return [replace(each, label=self._names[each.label]) if each.label in self._names else each for each in shapes]

    def refuse_unknown(self, names: Collection[str]) -> None:
        """A mistyped name would leave its class as it was."""
        if unknown := [repr(name) for name in self._names if name not in names]:
            raise InputError(
                f"Data.class_map has {some(unknown)}, which the training data has no class of. Its classes are "
                f"{some([repr(name) for name in sorted(names) if name != IGNORED], 40)}."
            )

    def ask_about_void(self, place: object, used: Collection[str]) -> None:
        """'void' marks unscored pixels in one dataset, is the background in another, and is a defect in a third."""
        open_names = {*used} - {IGNORED, *self._names}
        if doubts := sorted(filter(_MAY_BE_UNSCORED.fullmatch, open_names)):
            unscored, erased = (self._stated | dict.fromkeys(doubts, new) for new in (IGNORED, None))
            kept = self._stated | {name: name for name in doubts}
            raise InputError(
                f"{place}: {some(list(map(repr, doubts)))} may not be a class to learn. Set one of these:\n"
                f"  Data.class_map = {unscored}  # neither learnt nor scored\n"
                f"  Data.class_map = {erased}  # background\n"
                f"  Data.class_map = {kept}  # a class like any other"
            )
