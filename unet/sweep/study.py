"""The trials of a sweep, kept as an Optuna study that several workers may share."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from optuna.exceptions import DuplicatedStudyError, UpdateFinishedTrialError
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import TypeAdapter

from unet.errors import InputError
from unet.stored_settings import rename_settings
from unet.sweep.space import Values
from unet.sweep.storage import Storage
from unet.sweep.sweep_plan import SweepPlan, comparable_term
from unet.sweep.trial_records import FORMAT_VERSION, Outcome, Owner, Trial

_TRIAL = TypeAdapter(Trial)
_OPTUNA_STATES = {"pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_KEY = "joint_unet"


class Study:
    """Reads and writes a sweep's trials. Every method raises `StorageError` while the storage cannot be reached."""

    def __init__(self, storage: Storage, plan: SweepPlan) -> None:
        self.storage, self._store, self._plan = storage, storage.optuna, plan
        self._finished: dict[int, Trial] = {}
        direction = StudyDirection.MAXIMIZE if plan.sign > 0 else StudyDirection.MINIMIZE
        with storage.as_storage_errors():
            with suppress(DuplicatedStudyError):
                self._store.create_new_study([direction], plan.sweep.study)
            self._id = self._store.get_study_id_from_name(plan.sweep.study)

    def agree_on(self, terms: Mapping[str, Any]) -> None:
        """Stores the first worker's terms, and refuses a later worker whose terms differ."""
        terms = json.loads(json.dumps(terms))
        with self.storage.as_storage_errors():
            if not self._store.get_n_trials(self._id) and _KEY not in self._store.get_study_user_attrs(self._id):
                self._store.set_study_user_attr(self._id, _KEY, {"format_version": FORMAT_VERSION, "terms": terms})
            saved = _renamed(self._store.get_study_user_attrs(self._id)).get(_KEY)
        study = f"The study {self._plan.sweep.study!r} in {self.storage.name}"
        cure = "start a new sweep, with another --run-dir" + (" and Sweep.study" if self.storage.shared else "")
        if saved is None:
            raise InputError(f"{study} was not made by unet sweep. Set Sweep.study to another name.")
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(f"{study} is from a later release of joint-unet. Upgrade, or {cure}.")
        # A setting that only one of two releases knows is no disagreement.
        agreed = {name: comparable_term(name, value) for name, value in saved["terms"].items()}
        changed = [name for name, value in agreed.items() if terms.get(name, value) != value]
        if changed:
            changes = "; ".join(f"{name} was {agreed[name]!r} and is now {terms[name]!r}" for name in changed)
            raise InputError(f"{study} differs from this sweep: {changes}. Undo that, or {cure}.")

    def trials(self) -> list[Trial]:
        """All trials, in order of their numbers, which have no gaps."""
        with self.storage.as_storage_errors():
            frozen = self._store.get_all_trials(self._id, deepcopy=False)
        return [self._finished.get(each.number) or self._read(each) for each in frozen]

    def add(self, owner: Owner) -> int:
        """Adds a trial and returns its number, which no other worker can get."""
        template = create_trial(state=TrialState.RUNNING, user_attrs={"owner": asdict(owner)})
        with self.storage.as_storage_errors():
            return self._store.get_trial_number_from_id(self._store.create_new_trial(self._id, template))

    def set_owner(self, number: int, owner: Owner) -> None:
        self._set(number, "owner", asdict(owner))

    def set_spans(self, number: int, spans: Sequence[tuple[float, float]]) -> None:
        self._set(number, "spans", list(spans))

    def set_values(self, number: int, values: Values) -> None:
        self._set(number, "values", values)

    def finish(self, trial: Trial, outcome: Outcome) -> None:
        """Records the outcome, also in the fields that Optuna's own tools read."""
        self._set(trial.number, "outcome", asdict(outcome))
        with self.storage.as_storage_errors(), suppress(UpdateFinishedTrialError):
            key = self._store.get_trial_id_from_study_id_trial_number(self._id, trial.number)
            for name in trial.values.keys() - self._store.get_trial_params(key).keys():
                dimension = self._plan.space[name]
                distribution = dimension.distribution()
                value = distribution.to_internal_repr(dimension.param(trial.values[name]))
                self._store.set_trial_param(key, name, value, distribution)
            values = None if outcome.state == "failed" or outcome.value is None else [outcome.value]
            self._store.set_trial_state_values(key, _OPTUNA_STATES.get(outcome.state, TrialState.COMPLETE), values)

    def _set(self, number: int, name: str, value: object) -> None:
        with (
            self.storage.as_storage_errors(),
            suppress(UpdateFinishedTrialError),
        ):  # another worker took it over and finished
            key = self._store.get_trial_id_from_study_id_trial_number(self._id, number)
            self._store.set_trial_user_attr(key, name, value)

    def _read(self, frozen: FrozenTrial) -> Trial:
        finished = frozen.state.is_finished()
        stored = _renamed(frozen.user_attrs)
        outcome = stored.get("outcome", Outcome("failed", "It was ended outside unet sweep."))
        unowned = {"owner": Owner("", "", "", released=True), "spans": []}
        known = {"number": frozen.number, "outcome": outcome if finished else None}
        trial = _TRIAL.validate_python(unowned | stored | known)
        if finished:
            self._finished[trial.number] = trial
        return trial


def _renamed(stored: Any) -> Any:
    """Stored attributes, with today's names for the settings in their keys and texts."""
    if isinstance(stored, dict):
        return {rename_settings(key): _renamed(value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [*map(_renamed, stored)]
    return rename_settings(stored) if isinstance(stored, str) else stored


def hours_spent(trials: Sequence[Trial]) -> float:
    """The time during which any worker was running a trial. Pauses cost nothing, and overlaps count once."""
    seconds, reached = 0.0, -math.inf
    for start, end in sorted(span for trial in trials for span in trial.spans):
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    return seconds / 3600
