"""What `evaluate` shows of whole documents: how many need no review, and what went wrong in the others."""

from typing import Any, NamedTuple

from rapidfuzz.distance import Indel

from unet.documents.confidence import Calibration
from unet.evaluation.calibration import Passage, as_deployed, least_confidence, straight_through
from unet.reporting.tables import Table
from unet.structures.scores import Scores
from unet.structures.verdicts import Outcome

_MOST_DOCUMENTS, _MOST_ERRORS = 50, 12

Pieces = list[tuple[str, bool]]  # of a text, each with whether the other text differs there


class Error(NamedTuple):
    label: str
    expected: Pieces
    extracted: Pieces


def review_figures(scores: Scores, calibration: Calibration) -> dict[str, Any]:
    """For `--json`."""

    def figures(passage: Passage | None) -> dict[str, float | None]:
        return {"share": passage.share if passage else 0.0, "accuracy": passage and passage.accuracy}

    verdicts = scores.documents.values()
    return {
        "not_flagged": figures(as_deployed(verdicts, calibration)) | {"threshold": calibration.review_below},
        "straight_through": {
            f"{wanted:g}": figures(passage) | {"threshold": passage and passage.threshold}
            for wanted, passage in straight_through(verdicts, calibration).items()
        },
    }


def review_tables(scores: Scores, calibration: Calibration) -> list[Table]:
    if not scores.fields:
        return []
    figures = review_figures(scores, calibration)
    lines = {"not flagged for review": figures["not_flagged"]}
    lines |= {f"at best, for {float(wanted):.0%} right": each for wanted, each in figures["straight_through"].items()}
    rows = [(name, *("-" if value is None else value for value in each.values())) for name, each in lines.items()]
    return [Table(("Straight through", "share of documents", "values right", "least confidence"), rows)]


def wrong_documents(scores: Scores, calibration: Calibration) -> dict[str, Any]:
    wrong = sorted((-verdict.errors, name) for name, verdict in scores.documents.items() if verdict.errors)
    shown = [
        {
            "id": name,
            "errors": (verdict := scores.documents[name]).errors,
            "total": len(verdict.outcomes),
            "flagged": verdict.faulty or least_confidence(verdict, calibration) < calibration.review_below,
            "shown": [_error(outcome) for outcome in verdict.outcomes if not outcome.right][:_MOST_ERRORS],
        }
        for _, name in wrong[:_MOST_DOCUMENTS]
    ]
    return {"count": len(wrong), "total": len(scores.documents), "shown": shown}


def _error(outcome: Outcome) -> Error:
    """Marks the words that differ."""
    sides = outcome.expected.split(), outcome.extracted.split()
    expected: Pieces = []
    extracted: Pieces = []
    for step in Indel.opcodes(*([word.casefold() for word in side] for side in sides)):
        for pieces, words in (
            (expected, sides[0][step.src_start : step.src_end]),
            (extracted, sides[1][step.dest_start : step.dest_end]),
        ):
            pieces += [(" ".join(words), step.tag != "equal"), (" ", False)] if words else []
    return Error(outcome.label, expected, extracted)
