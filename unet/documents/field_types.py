"""What `Fields.types` means: which texts a class can have, and the value that each stands for."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from unet.documents.readings import amount_readings, date_readings
from unet.structures.habits import Habits

AMOUNT, DATE = "amount", "date"

Parsed = Decimal | date | str


@dataclass(frozen=True)
class FieldTypes:
    types: Mapping[str, str]  # by class: 'amount', 'date' or a regular expression
    habits: Habits

    def meanings(self, label: str, text: str) -> Sequence[Parsed]:
        """Empty if the type rules the text out, and several if the training documents' habits do not settle it."""
        kind = self.types.get(label)
        if kind is None:
            return [text]
        if kind not in (AMOUNT, DATE):
            bare = text.rpartition(":")[2].strip(" #.,;()")  # without a caption that the OCR joined to it
            return [each for each in (text, bare) if re.fullmatch(kind, each)][:1]
        found = readings(kind, text)
        usual = self.habits.date_order if kind == DATE else self.habits.decimal_mark
        return [found[usual]] if usual in found else sorted(set(found.values()))

    def parse(self, label: str, text: str) -> Parsed | None:
        meanings = self.meanings(label, text)
        return meanings[0] if len(meanings) == 1 else None

    def key(self, label: str, text: str) -> Parsed:
        """Equal for texts of one value: what they parse to, or else their letters and digits in any case."""
        parsed = self.parse(label, text)
        return parsed if isinstance(parsed, Decimal | date) else letters_and_digits(parsed or text)

    def checksum(self, label: str, text: str) -> int:
        return zlib.crc32(f"{label}\n{letters_and_digits(text)}".encode(errors="replace"))


@lru_cache(maxsize=2**14)
def readings(kind: str, text: str) -> Mapping[Any, Any]:
    """By the order of a date's parts, or by an amount's decimal mark."""
    return date_readings(text) if kind == DATE else amount_readings(text)


def letters_and_digits(text: str) -> str:
    """A text that has neither stays as it is."""
    return "".join(filter(str.isalnum, normalize("NFKC", text).casefold())) or text
