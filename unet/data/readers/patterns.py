"""Patterns of file names, and the one way of pairing masks with images: their placeholders agree."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from typing import NamedTuple

Values = dict[str, str]

PLACEHOLDER = re.compile(r"\{([A-Za-z]\w*|_\d+)\}")  # {_0} stands for a `*`


class Pattern:
    """A regular expression with `{placeholders}`, each of which matches within one folder's or file's name."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.names = frozenset(name for name in PLACEHOLDER.findall(expression) if name[0] != "_")
        crowded = (PLACEHOLDER.findall(part.replace("{split}", "")) for part in expression.split("/"))
        self._first_of_several = next((names[0] for names in crowded if len(names) > 1), None)
        self._compiled = cache(self._compile)

    @classmethod
    def of(cls, text: str) -> "Pattern":
        """From what a user writes: plain text, placeholders and `*`."""
        stars = count()
        parts = PLACEHOLDER.split(re.sub(r"\*+", lambda _: f"{{_{next(stars)}}}", _composed(text)))
        return cls("".join(f"{{{part}}}" if index % 2 else re.escape(part) for index, part in enumerate(parts)))

    def match(self, text: str) -> Values | None:
        found = self._compiled(None).fullmatch(_composed(text))
        return found.groupdict() if found else None

    def matches(self, text: str) -> Iterator[Values]:
        """Every way of matching: '{name}_{class}' can cut 'img_1_hard_exudate' in three places."""
        longest = None
        while found := self._compiled(longest).fullmatch(_composed(text)):
            yield found.groupdict()
            if not self._first_of_several or (longest := len(found[self._first_of_several]) - 1) < 1:
                return

    def _compile(self, longest: int | None) -> re.Pattern[str]:
        seen = set()

        def group(placeholder: re.Match[str]) -> str:
            if (name := placeholder[1]) in seen:
                return f"(?P={name})"
            seen.add(name)
            most = longest if longest and name == self._first_of_several else ""
            return f"(?P<{name}>[^/]{{{int(name[0] != '_')},{most}}}{'?' if name == 'split' else ''})"

        return re.compile(PLACEHOLDER.sub(group, self.expression), re.IGNORECASE)


class Match(NamedTuple):
    values: Values  # of the mask's placeholders, and the first image's
    images: list[str]


class Pairing:
    """Finds the images whose placeholders have the same values as a mask's."""

    def __init__(self, image: Pattern, mask: Pattern, images: Iterable[str]) -> None:
        self._image, self._mask, self._shared = image, mask, sorted(image.names & mask.names)
        self._images: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for text in images:
            if (values := image.match(text)) is not None:
                self._images[self._key(values)].append(text)

    def match(self, mask: str) -> Match | None:
        for values in self._mask.matches(mask):
            if images := self._images.get(self._key(values)):
                return Match((self._image.match(images[0]) or {}) | values, images)
        return None

    def _key(self, values: Values) -> tuple[str, ...]:
        return tuple(values[name] for name in self._shared)


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
