"""The images that a model was trained on, and finding them again by their pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from unet.data.duplicates import find_duplicates
from unet.structures.records import Record


@dataclass(frozen=True)
class Seen:
    fingerprints: frozenset[bytes] = frozenset()
    digests: frozenset[str] = frozenset()  # of records whose pixels are lost: they match only with the same labels

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Seen":
        return cls(frozenset(record.fingerprint for record in records))

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(self.fingerprints | other.fingerprints, self.digests | other.digests)

    def among(self, records: Sequence[Record]) -> list[bool]:
        """For each record, whether it was seen, or a copy of it."""
        if not self.fingerprints:
            return [record.digest in self.digests for record in records]
        pictures = find_duplicates([*(record.fingerprint for record in records), *sorted(self.fingerprints)]).pictures
        seen = set(pictures[len(records) :])
        return [
            picture in seen or record.digest in self.digests for record, picture in zip(records, pictures, strict=False)
        ]


NOTHING_SEEN = Seen()
