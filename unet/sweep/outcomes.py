"""Summarises a trial's run as an outcome, and keeps that in its folder so that no kill can lose it."""

import json
import math
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from unet.files import write_text
from unet.sweep.trial_records import Outcome, State

MEASURES = ("precision", "images_per_second", "peak_memory_gib", "skipped_steps", "seconds")
_CHECKPOINTS = ("best.pt", "last.pt", "crash.pt", "foundation.pt")
_OUTCOME = TypeAdapter(Outcome)


def metric_name(monitor: str) -> str:
    return "valid_loss" if monitor == "loss" else monitor


def summarise_trial(metrics: dict[str, Any], monitor: str, state: State, reason: str = "", epochs: int = 0) -> Outcome:
    """The outcome, from the contents of metrics.json. Only a trial that knows its planned `epochs` gets a curve."""
    name, best = metric_name(monitor), metrics.get("best") or {}
    value = best.get(name)
    if state != "failed" and not (value is not None and math.isfinite(value)):
        state, reason, value = "failed", f"It gave no finite {name}.", None
    recoveries = metrics.get("recoveries", [])
    # A smaller validation batch changes neither the model nor its score.
    if state == "complete" and any(each.keys() & {"precision", "micro_batch"} for each in recoveries):
        state = "recovered"
    history = metrics.get("history", []) if epochs else []
    bests = accumulate((entry[name] for entry in history), min if monitor == "loss" else max)
    return Outcome(
        state,
        " ".join([reason, *(f"{each['cause']}; {each['action']}." for each in recoveries)]).strip(),
        value,
        best,
        {measure: metrics[measure] for measure in MEASURES if measure in metrics},
        [(entry["epoch"] / epochs, so_far) for entry, so_far in zip(history, bests, strict=True)],
    )


def write_outcome(folder: Path, outcome: Outcome) -> None:
    folder.mkdir(exist_ok=True)
    write_text(folder / "trial.json", json.dumps(asdict(outcome), indent=1) + "\n")


def drop_checkpoints(folder: Path) -> None:
    """Deletes a finished trial's checkpoints, unless they are newer than its outcome: the user continued that run."""
    outcome = folder / "trial.json"
    for path in [*folder.glob("*.pt"), *folder.glob("round-*/*.pt")] if outcome.exists() else ():
        if path.name in _CHECKPOINTS and path.stat().st_mtime_ns <= outcome.stat().st_mtime_ns:
            path.unlink()


def read_outcome(folder: Path) -> Outcome | None:
    path = folder / "trial.json"
    return _OUTCOME.validate_json(path.read_bytes()) if path.exists() else None
