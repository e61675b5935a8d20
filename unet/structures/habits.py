"""What the training documents had in common. It is stored with the model, and guides the reading of new ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Habits:
    date_order: str | None = None  # such as 'DMY'; None unless the documents agreed
    decimal_mark: str | None = None  # likewise
    single: tuple[str, ...] | None = None  # the classes of which a document has one value; None if that is not known
    required: tuple[str, ...] = ()  # those of them, and the tables, that nearly every document has
    familiar: tuple[int, ...] = ()  # checksums of their values, such as the suppliers' names
