"""Compares one extracted document with what was expected of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import product, zip_longest

from unet.documents.document import Document, Row
from unet.documents.expected import Expected
from unet.documents.extraction import Extractor
from unet.documents.fields import Field
from unet.structures.verdicts import Claim, Outcome, Verdict

Texts = Counter[tuple[str, Hashable]]  # by class, and text or value


@dataclass
class Judgement:
    true_fields: Texts
    predicted_fields: Texts
    verdict: Verdict
    values: list[Outcome] = field(default_factory=list)
    rows: list[Outcome] = field(default_factory=list)


def judge(document: Document, expected: Expected, extractor: Extractor, single: Collection[str]) -> Judgement:
    """`single` has the classes of which a document has one value."""
    expected = expected.settled(extractor.types)
    key = extractor.types.key
    tables = {name: rows for name, rows in expected.rows.items() if name in document.tables}
    columns = {label for name in tables for label in extractor.spec.field_rows[name]}
    valued = [label for label in expected.texts if expected.from_values or (label in single and label not in columns)]
    values = [each for label in valued if (each := _value(document, label, expected.texts[label]))]
    checked = {id(document.chosen[each.label]): each.right for each in values if each.extracted}
    rows: list[Outcome] = []
    for name, true_rows in tables.items():
        rows += _rows(document, name, true_rows, checked)
    others: list[Outcome] = []
    if expected.from_values:
        shipped = [
            *document.chosen.values(),
            *(cell for name in tables for row in document.tables[name] for cell in row.values()),
        ]
        predicted = Texts((each.label, key(each.label, each.text)) for each in shipped if id(each) in checked)
        true = Texts((label, key(label, text)) for label, text in expected.all_texts())
    else:
        predicted = Texts((each.label, each.text) for each in document.fields)
        true = Texts(each[:2] for each in expected.printed)
        for label in (label for label in expected.texts if label not in valued and label not in columns):
            found = [each for each in document.fields if each.label == label]
            texts = [text for name, text, _ in expected.printed if name == label]
            others += _repeated(document, label, texts, found, checked)
    shipped = extractor.shipped(document)
    claims = [Claim(each.label, each.evidence, checked[id(each)]) for each in shipped if id(each) in checked]
    unchecked = [(each.label, each.evidence) for each in shipped if id(each) not in checked]
    verdict = Verdict(values + rows + others, claims, unchecked, bool(document.faults))
    return Judgement(true, predicted, verdict, values, rows)


def _value(document: Document, label: str, texts: list[str]) -> Outcome | None:
    """None if it rightly has none."""
    key, extracted = document.types.key, document.values.get(label, "")
    same = [text for text in texts if extracted and key(label, text) == key(label, extracted)]
    if not texts and not extracted:
        return None
    return Outcome(label, extracted if extracted in same else next(iter(same or texts), ""), extracted, bool(same))


def _repeated(
    document: Document, label: str, texts: list[str], found: list[Field], checked: dict[int, bool]
) -> Iterator[Outcome]:
    """Of a class that a document may have many of. Wrong fields stand beside missed ones, in reading order."""
    key = document.types.key
    matches, missed = _match([key(label, text) for text in texts], [key(label, each.text) for each in found])
    for each, match in zip(found, matches, strict=True):
        checked[id(each)] = match is not None
        if match is not None:
            yield Outcome(label, texts[match], each.text, True)
    wrong = [each.text for each in found if not checked[id(each)]]
    for text, extracted in zip_longest((texts[index] for index in missed), wrong, fillvalue=""):
        yield Outcome(label, text, extracted, False)


def _rows(document: Document, name: str, true: list[dict[str, str]], checked: dict[int, bool]) -> Iterator[Outcome]:
    """A line item is right with all its cells and no other. A column that no true item fills is not judged."""
    key, known = document.types.key, {label for row in true for label in row}
    cut = ({label: each for label, each in row.items() if label in known or not true} for row in document.tables[name])
    found: list[Row] = list(filter(None, cut))
    texts = [{label: each.text for label, each in row.items()} for row in found]
    true_keys, found_keys = (
        [frozenset((label, key(label, text)) for label, text in row.items()) for row in rows] for rows in (true, texts)
    )
    matches, missed = _match(true_keys, found_keys)
    likest = _pair_off(
        {index: true_keys[index] for index in missed},
        {index: found_keys[index] for index, match in enumerate(matches) if match is None},
    )
    for index, (row, match) in enumerate(zip(found, matches, strict=True)):
        partner = likest.get(index, match)
        shared = set() if partner is None else {label for label, _ in true_keys[partner] & found_keys[index]}
        checked |= {id(each): label in shared for label, each in row.items()}
        context = [label for label in row if label in shared][:1]  # tells which item it is
        sides = {} if partner is None else true[partner], texts[index]
        lines = (_line(side, [*context, *sorted(side.keys() - shared)]) for side in sides)
        yield Outcome(name, next(lines), next(lines), match is not None)
    for index in sorted(set(missed) - set(likest.values())):
        yield Outcome(name, _line(true[index], true[index]), "", False)


def _line(row: dict[str, str], labels: Iterable[str]) -> str:
    return " | ".join(f"{label}: {row[label]}" for label in labels)


def _pair_off(true: Mapping[int, Set[Hashable]], found: Mapping[int, Set[Hashable]]) -> dict[int, int]:
    """From found rows to true ones, those that share most cells first."""
    likeness = sorted(
        (-shared, own, other) for own, other in product(found, true) if (shared := len(found[own] & true[other]))
    )
    pairs, taken = {}, set()
    for _, own, other in likeness:
        if own not in pairs and other not in taken:
            pairs[own] = other
            taken.add(other)
    return pairs


def _match(true: Sequence[Hashable], found: Sequence[Hashable]) -> tuple[list[int | None], list[int]]:
    """For each found one, an equal true one that no other has taken. Then the true ones that are left."""
    free = defaultdict[Hashable, list[int]](list)
    for index, each in reversed(list(enumerate(true))):
        free[each].append(index)
    matches = [free[each].pop() if free[each] else None for each in found]
    return matches, sorted(index for left in free.values() for index in left)
