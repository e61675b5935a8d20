"""Where a known value is printed in a document, whatever its case, spacing or spelling."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance.Levenshtein import distance

from unet.documents.readings import DateOrder, amount_readings, date_readings, folded
from unet.documents.rows import runs
from unet.structures.boxes import Boxes

DOUBTFUL = 0.75  # the error of a small whole number, which only its place can show to be the amount that is sought
_SLIGHT = 0.25  # of a match that counts where there is no plain one
_GLUED = 1.5  # of a value that is only part of a word, as a name is of its web address

_LOOKALIKES = str.maketrans("oilsb", "01158")
_DIGITS_FOR_LETTERS = str.maketrans("OoIlSB", "001158")
_LEAST_LOOSE = 4  # letters and digits of a value that may be misread or glued to something
_BEAM, _MOST_WORDS = 24, 5000  # of the search: how many inexact paths it keeps, and the words of all exact ones
_WRAP = 2.5  # heights of the print between the middles of two rows of one value
_MOST_DATE_WORDS, _MOST_AMOUNT_WORDS = 5, 3
# Where a caption may end within a word: after a sign that is not inside a number, or where the kind of letter changes.
_SEAM = re.compile(r"(?<=\D\W)(?=\w)|(?<=\d\W)(?=[^\W\d])|(?<=[^\W\d])(?=\d)|(?<=[a-z])(?=[A-Z])|(?<=\w)(?=\()")
_TIME = re.compile(r"[T ]\d\d?:\d\d.*")
_AMOUNT = re.compile(
    r"\W*(?P<before>[^\W\d]{0,3})\W*?(?P<number>(?!0\d)\d[\d.,'\u2019\s]*)\W*(?P<after>[^\W\d]{0,3})\W*"
)
_MISREAD_AMOUNT = re.compile(r"(?:\d[\dOoIlSB]*|\b[OoIl]\d*)[.,][\dOoIlSB]{2}(?![^\W\d])")
_DECIMALS = re.compile(r"\d[.,]\d\d(?!\d)")

Words = tuple[int, ...]  # numbered through the document
_Path = tuple[float, Words, str]  # the start of an occurrence: its error so far, its words and their letters


class Occurrence(NamedTuple):
    error: float  # in wrong letters
    words: Words


class PrintedText:
    """The words of all of a document's pages."""

    def __init__(self, pages: Sequence[Boxes]) -> None:
        self.texts = [text for page in pages for text in page.texts]
        self.corners = np.concatenate([page.corners for page in pages])
        self.pages = np.repeat(np.arange(len(pages)), [len(page) for page in pages])
        self.starts = np.cumsum([0, *map(len, pages)]).tolist()  # each page's first word, and then the end
        self._lines = [
            [start + word for word in line]
            for start, page in zip(self.starts, pages, strict=False)
            for line in runs(Boxes.of(page.corners), max_gap=math.inf)
        ]
        self._right = {left: right for line in self._lines for left, right in pairwise(line)}
        self._keys = [_key(text) for text in self.texts]
        self._following: dict[int, list[int]] = {}
        self._found: dict[str, list[Occurrence]] = {}

    def find(self, value: str) -> list[Occurrence]:
        """The places that may show `value`, the best first. No two share a word."""
        if value not in self._found:
            self._found[value] = _disjoint(self._find(value))
        return self._found[value]

    def _find(self, value: str) -> list[Occurrence]:
        """A date or an amount that is one digit off is another one, so they are compared by what they mean."""
        day = _TIME.sub("", value)
        if _is_amount(value):
            found = list(self._find_amount(value))
            if value.isdecimal() and len(value) >= _LEAST_LOOSE:  # it may be a code
                found = found or self._find_text(value, _allowed_errors(value)) or list(self._find_date(value))
            return found
        if _is_date(day.split()):
            return list(self._find_date(day)) or self._find_text(day, 0)
        return self._find_text(value, _allowed_errors(value))

    def _find_amount(self, value: str) -> Iterator[Occurrence]:
        for amount in set(amount_readings(value).values()):
            for words, text, printed in self._amounts.get(abs(amount), ()):
                is_whole = not re.search(r"[.,]\d", text)
                is_glued = is_whole and re.search(r"[^\W\d]", text.rpartition(":")[2])
                lacks_decimals = is_whole and text.isdecimal() and _DECIMALS.search(value)
                is_padded = re.search(r"(?<![\d.,])0\d+(?![\d.,])", text) and is_whole
                error = DOUBTFUL if abs(amount) < 100 else _SLIGHT
                is_odd = is_glued or lacks_decimals or is_padded
                yield Occurrence(error if is_odd else _SLIGHT * (printed != amount), words)

    def _find_date(self, value: str) -> Iterator[Occurrence]:
        readings = date_readings(value)
        for words, printed in self._dates:
            if set(readings.values()) & set(printed.values()):
                is_swapped = min(len(readings), len(printed)) > 1 and not readings.items() & printed.items()
                yield Occurrence(_SLIGHT * (is_swapped or self._text(words).isdecimal()), words)

    def _find_text(self, value: str, allowed: int) -> list[Occurrence]:
        """A beam search along the rows, which may go on in the next row after any word."""
        target, found = _key(value), []
        if len(target) < _LEAST_LOOSE:
            return self._find_short(value)
        start = target[: _LEAST_LOOSE + allowed]
        paths = sorted({path for pair in (*start, *pairwise(start)) for path in self._beginnings.get(pair, ())})
        while paths := _most_promising(paths, target, allowed):
            for error, words, key in paths:
                if len(key) >= len(target) - allowed and self._keys[words[-1]]:
                    for tail in ("", *self._tails[words[-1]]):
                        if (wrong := distance(key.removesuffix(tail), target, score_cutoff=allowed)) <= allowed:
                            found.append(Occurrence(wrong + error + _GLUED * bool(tail), words))
            paths = [
                (error, (*words, word), key + self._keys[word])
                for error, words, key in paths
                if len(key) < len(target) + allowed and len(words) <= len(value)
                for word in self._after(words[-1])
                if word not in words and self._may_follow(words[-1], word, target)
            ]
        found = [each for each in found if not _is_other_code(value, self._text(each.words))]
        least, spelt = min((each.error for each in found), default=0), folded(value)

        def rank(each: Occurrence) -> tuple[float, int, int]:
            """Among equals, the one on fewest rows, and then the one with the right punctuation."""
            wraps = sum(self._right.get(word) != following for word, following in pairwise(each.words))
            return each.error, wraps, distance(folded(self._text(each.words)), spelt) if each.error == least else 0

        return sorted(found, key=rank)

    def _find_short(self, value: str) -> list[Occurrence]:
        target = _letters(value) or folded(value)
        return [
            Occurrence(0, words)
            for words in self._windows(len(value.split()))
            if target in (_letters(text := self._text(words).rpartition(":")[2] or self._text(words)), folded(text))
            and (len(words) == 1 or all(self._keys[word] for word in words))
        ]

    @cached_property
    def _beginnings(self) -> dict[object, list[_Path]]:
        """Each word, and what is left of it without a caption, under its first pairs of letters or its only letter."""
        found: dict[object, list[_Path]] = defaultdict(list)
        for word, tails in enumerate(self._tails):
            for key, error in ({self._keys[word]: 0.0} | tails).items():
                for pair in [*pairwise(key[:_LEAST_LOOSE])] or key:
                    found[pair].append((error, (word,), key))
        return found

    @cached_property
    def _tails(self) -> list[dict[str, float]]:
        """For each word, what may follow a seam in it, and the error of beginning there."""
        return [
            {
                tail: 0.0 if text[seam.start() - 1] in ":#" else _GLUED
                for seam in _SEAM.finditer(text)
                if (tail := _key(text[seam.start() :])) not in ("", key)
            }
            for text, key in zip(self.texts, self._keys, strict=True)
        ]

    def _may_follow(self, last: int, word: int, target: str) -> bool:
        """Going on in the middle of another row takes a word that is clearly the value's."""
        if self._right.get(last) == word or word not in self._close_behind:
            return True
        return len(self._keys[word]) > 2 and self._keys[word] in target

    @cached_property
    def _close_behind(self) -> set[int]:
        return {right for left, right in self._right.items() if self._are_close((left, right))}

    def _after(self, word: int) -> list[int]:
        if word not in self._following:
            start, end = self.starts[self.pages[word] : self.pages[word] + 2]
            others, (_, top, right, bottom) = self.corners[start:end], self.corners[word]
            drop = (others[:, 1] + others[:, 3] - top - bottom) / 2
            height = np.maximum(others[:, 3] - others[:, 1], bottom - top)
            below = start + np.flatnonzero((drop > height / 2) & (drop < _WRAP * height) & (others[:, 0] < right))
            beside = [self._right[word]] if word in self._right else []
            self._following[word] = beside + [each for each in below.tolist() if self._keys[each]]
        return self._following[word]

    @cached_property
    def _amounts(self) -> dict[Decimal, list[tuple[Words, str, Decimal]]]:
        """By size. An amount takes several words where a space groups its digits, or stands beside its mark."""
        found = defaultdict(list)
        for words in self._windows(_MOST_AMOUNT_WORDS):
            if all(re.search(r"\d", self.texts[word]) for word in (words[0], words[-1])) and self._are_close(words):
                text = re.sub(r" ?([.,]) ?", r"\1", self._text(words))
                text = _MISREAD_AMOUNT.sub(lambda match: match[0].translate(_DIGITS_FOR_LETTERS), text)
                readings = amount_readings(text)
                for amount in set(readings.values()):
                    found[abs(amount)].append((words, text, amount))
        return found

    @cached_property
    def _dates(self) -> list[tuple[Words, dict[DateOrder, date]]]:
        return [
            (words, date_readings(self._text(words)))
            for words in self._windows(_MOST_DATE_WORDS)
            if re.search(r"\d", self.texts[words[-1]]) and _is_date([self.texts[word] for word in words])
        ]

    def _windows(self, longest: int) -> Iterator[Words]:
        for line in self._lines:
            for start in range(len(line)):
                yield from (tuple(line[start:end]) for end in range(start + 1, min(start + longest, len(line)) + 1))

    def _are_close(self, words: Words) -> bool:
        boxes = self.corners[list(words)]
        return bool((boxes[1:, 0] - boxes[:-1, 2] < boxes[1:, 3] - boxes[1:, 1]).all())

    def _text(self, words: Words) -> str:
        return " ".join(self.texts[word] for word in words)


def _most_promising(paths: list[_Path], target: str, allowed: int) -> list[_Path]:
    """All that spell the start of the target, as a value may be printed often, and the best of those that nearly do."""
    exact, near = [], []
    for path in paths:
        key = path[2][: len(target)]
        if target.startswith(key):
            exact.append(path)
        elif allowed and (wrong := distance(key, target[: len(key)], score_cutoff=2 * allowed)) <= 2 * allowed:
            near.append((2 * wrong - len(key), path))
    # Of two ways to one word, the first stays on its rows longest.
    distinct = {(words[0], words[-1], key): (error, words, key) for error, words, key in reversed(exact)}
    room = _MOST_WORDS // len(exact[0][1]) if exact else 0
    return [*list(distinct.values())[-room:], *(path for _, path in sorted(near)[:_BEAM])]


def _disjoint(found: Iterable[Occurrence]) -> list[Occurrence]:
    kept, taken = [], set[int]()
    for occurrence in sorted(found, key=lambda each: each.error):
        if taken.isdisjoint(occurrence.words):
            kept.append(occurrence)
            taken.update(occurrence.words)
    return kept


def _is_amount(value: str) -> bool:
    """'RM9.00' and 'EUR 9' are amounts, and 'A9' and '009' are codes."""
    from babel.numbers import is_currency

    match = _AMOUNT.fullmatch(value) if amount_readings(value) else None
    unit = match["before"] + match["after"] if match else ""
    is_spaced_code = match and " " in match["number"].strip() and not _DECIMALS.search(value)
    return bool(match and not is_spaced_code and (not unit or _DECIMALS.search(value) or is_currency(unit)))


def _is_date(words: Sequence[str]) -> bool:
    """Whether the words are a date and nothing more."""
    parts = (words[1:], words[:-1])
    return bool(date_readings(" ".join(words))) and not any(date_readings(" ".join(part)) for part in parts)


def _is_other_code(value: str, text: str) -> bool:
    """INV-1002 is no misreading of INV-1001. Only a digit that was read as a letter is."""
    digits, printed = (re.sub(r"\D", "", each) for each in (value, text))
    if 2 * len(digits) < len(_letters(value)) or _key(value) in _key(text):
        return False
    return len(_key(text)) < len(_key(value)) or distance(digits, printed) > len(digits) - len(printed)


def _allowed_errors(value: str) -> int:
    """A fifth of the letters, and a tenth of the digits."""
    return sum(1 if letter.isdecimal() else 2 for letter in _letters(value)) // 10


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, folded(text)))


def _key(text: str) -> str:
    """Letters and digits, with one spelling for those that an OCR confuses."""
    return _letters(text).translate(_LOOKALIKES)
