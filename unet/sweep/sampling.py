"""Chooses each trial's values, and which trials to give up on."""

import math
import random
from collections.abc import Sequence
from statistics import median

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from unet.sweep.brief import Brief
from unet.sweep.records import Trial, Validation
from unet.sweep.space import Space, Values, cell, cell_count

RANDOM_START = 8  # trials that end before TPE has enough to model


def propose(brief: Brief, number: int, trials: Sequence[Trial]) -> Values:
    """The trial's number picks the grid's cell and seeds the draw, so no restart or second worker repeats one."""
    space = brief.space
    if brief.sweep.sampler == "grid":
        return cell(space, number)
    chance = random.Random(f"{brief.sweep.seed} {number}")
    values = _draw(brief, chance.getrandbits(32), [trial for trial in trials if trial.values])
    tried, cells = {frozenset(trial.values.items()) for trial in trials if trial.values}, cell_count(space)
    while len(tried) < cells < math.inf and frozenset(values.items()) in tried:
        values = cell(space, chance.randrange(int(cells)))
    return values


def _draw(brief: Brief, seed: int, trials: Sequence[Trial]) -> Values:
    """From a scratch study, in which a failure counts as a poor result. Optuna would ignore it and go there again."""
    if brief.sweep.sampler == "random":
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    else:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_START, constant_liar=True)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(_as_evidence(trial, brief.space, brief.sign) for trial in trials)
    drawn = study.ask({name: dimension.distribution() for name, dimension in brief.space.items()})
    return {name: str(drawn.params[name]) for name in brief.space}


def _as_evidence(trial: Trial, space: Space, sign: int) -> FrozenTrial:
    outcome = trial.outcome
    value = sign * outcome.value if outcome and outcome.state == "complete" and outcome.value is not None else None
    reached = outcome.curve[-1:] if outcome and outcome.state == "pruned" else []
    return create_trial(
        state=TrialState.RUNNING if outcome is None else TrialState.PRUNED if value is None else TrialState.COMPLETE,
        value=value,
        params={name: space[name].param(text) for name, text in trial.values.items()},
        distributions={name: dimension.distribution() for name, dimension in space.items()},
        intermediate_values={round(100 * share): sign * best for share, best in reached},
    )


def should_prune(brief: Brief, validation: Validation, trials: Sequence[Trial]) -> bool:
    """Whether the best value so far is worse than the median of what complete trials had by then.

    "By then" is a share of each trial's own schedule, as trials may differ in their epochs and validation intervals.
    """
    share = validation.epoch / validation.epochs
    if not (brief.prunes and brief.sweep.prune_from <= share < 1):
        return False
    curves = (trial.outcome.curve for trial in trials if trial.outcome and trial.state == "complete")
    by_then = ([best for reached, best in curve if reached <= share] for curve in curves)
    peers = [bests[-1] for bests in by_then if bests]
    return len(peers) >= brief.sweep.prune_after_trials and brief.sign * (validation.best - median(peers)) < 0
