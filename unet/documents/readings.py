"""Everything that a printed amount or date can mean, by convention. Choosing among them is for the caller.

A text may hold a caption, a currency or a time besides. One that holds two amounts, or two dates, has no reading.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cache
from itertools import product
from typing import Literal
from unicodedata import combining, normalize

DecimalMark = Literal[".", ","]
DateOrder = Literal["DMY", "MDY", "YMD"]

LANGUAGES = "en de fr es it pt nl pl cs sk sv da nb fi hu ro tr id ms el ru uk bg ca ar he hi".split()  # noqa: SIM905
MAX_LENGTH = 200  # of a text that is read

# For each decimal mark: the mark between groups of digits, and the locales whose grouping counts.
_NUMBER_STYLES: dict[DecimalMark, tuple[str, tuple[str, ...]]] = {".": (",", ("en", "en_IN")), ",": (".", ("de",))}
_NUMBER = re.compile(r"(?:(?<![\w.,])[.,])?\d+(?:[.,'\u2019]\d+| \d{3}(?!\d))*")
_MINUS = r"[-\u2212\u2013]"
_SIGN_BEFORE = re.compile(rf"(?:^{_MINUS} ?|(?<![\w-]){_MINUS})(?:[^\s\d-]{{1,3}} ?)?$|(?<!-){_MINUS}$")
_SIGN_AFTER = re.compile(rf"{_MINUS}(?![\w-])")

_END = r"(?:(?!\d|:\d)|(?=\d\d?:\d\d))"  # an OCR may glue the time to the year
_YEAR = r"(?:19|20)\d\d"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?"
_MONTH = r"(?P<month>[^\W\d_]{3,20}?)"
_GAP = r"[-./, ]{0,3}(?:(?:of|de|del) )?"
_NAMED: dict[DateOrder, re.Pattern[str]] = {
    "YMD": re.compile(rf"(?<!\d)(?P<year>{_YEAR}){_GAP}{_MONTH}{_GAP}{_DAY}{_END}"),
    "DMY": re.compile(rf"(?<!\d){_DAY}{_GAP}{_MONTH}{_GAP}'?(?P<year>{_YEAR}|\d\d){_END}"),
    "MDY": re.compile(rf"{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}'?(?P<year>{_YEAR}|\d\d){_END}"),
}
_NUMERIC = [
    re.compile(rf"(?<!\d)({_YEAR}|\d\d?) ?{mark} ?(\d\d?) ?{mark} ?({_YEAR}|\d\d?){_END}") for mark in ("/", "-", r"\.")
] + [
    re.compile(rf"({_YEAR}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?)"),
    re.compile(rf"^\D*(\d\d?) (\d\d?) ({_YEAR})\D*$"),
    re.compile(rf"^\D*({_YEAR}) ?(\d\d) ?(\d\d)\D*$"),
    re.compile(rf"^\D*(\d\d)(\d\d)({_YEAR})\D*$"),
]
_ORDERS: tuple[DateOrder, ...] = ("DMY", "MDY", "YMD")


def amount_readings(text: str) -> dict[DecimalMark, Decimal]:
    """By decimal mark: '1,234' is 1234 or 1.234, and 'RM 12.50' is only 12.50."""
    from babel.numbers import NumberFormatError, parse_decimal

    text = folded(text) if len(text) <= MAX_LENGTH else ""
    numbers = list(_NUMBER.finditer(text))
    if len(numbers) != 1:
        return {}
    before, after = text[: numbers[0].start()], text[numbers[0].end() :]
    is_bracketed = re.search(r"\([^()]{0,4}$", before) and re.match(r"[^()%]{0,4}\)", after)
    is_negative = is_bracketed or _SIGN_BEFORE.search(before) or _SIGN_AFTER.match(after)
    readings = {}
    for mark, (group, locales) in _NUMBER_STYLES.items():
        digits = re.sub(r"['\u2019 ]", group, numbers[0][0])
        for locale in locales:
            with suppress(NumberFormatError, ArithmeticError):
                amount = parse_decimal(digits, locale, strict=True)
                readings[mark] = -amount if is_negative else amount
    return readings


def date_readings(text: str) -> dict[DateOrder, date]:
    """By the order of day, month and year: '05/11/13' has three readings, and '5 Nov 2013' has one."""
    text = folded(text) if len(text) <= MAX_LENGTH else ""
    found: dict[DateOrder, set[date]] = defaultdict(set)
    for order, day, month, year in list(_named_dates(text)) or _numeric_dates(text):
        if len(year) in (2, 4) and len(day) <= 2:
            century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
            with suppress(ValueError):
                reading = date(century + int(year), int(month), int(day))
                found[order].add(reading)
    return {} if any(len(dates) > 1 for dates in found.values()) else {key: each.pop() for key, each in found.items()}


def folded(text: str) -> str:
    """Without case, accents, variant forms and runs of white space."""
    if text.isascii():
        return " ".join(text.lower().split())
    letters = (letter for letter in normalize("NFKD", text).casefold() if not combining(letter))
    return " ".join(normalize("NFC", "".join(letters)).split())


def _numeric_dates(text: str) -> Iterator[tuple[DateOrder, str, str, str]]:
    for pattern in _NUMERIC:
        for parts, order in product(pattern.findall(text), _ORDERS):
            day, month, year = (parts[order.index(letter)] for letter in "DMY")
            yield order, day, month, year


def _named_dates(text: str) -> Iterator[tuple[DateOrder, str, str, str]]:
    for order, pattern in _NAMED.items():
        for match in pattern.finditer(text):
            if month := _month_named(match["month"]):
                yield order, match["day"], str(month), match["year"]


def _month_named(name: str) -> int | None:
    """English is tried first, which saves loading the other languages."""
    return _months("en").get(name) or _months(*LANGUAGES).get(name)


@cache
def _months(*languages: str) -> dict[str, int]:
    """From Unicode's CLDR. A name that means two months means none."""
    from babel.dates import get_month_names

    months: dict[str, set[int]] = defaultdict(set)
    for language in languages:
        for names in (
            get_month_names("wide", "format", language),
            get_month_names("wide", "stand-alone", language),
            get_month_names("abbreviated", "format", language),
        ):
            for number, name in names.items():
                months[folded(name).rstrip(".").rpartition(" ")[2]].add(number)
    return {name: min(numbers) for name, numbers in months.items() if len(numbers) == 1}
