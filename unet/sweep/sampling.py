"""Chooses each trial's values, and which trials to give up on."""

import math
import random
from collections.abc import Sequence
from statistics import median

import optuna
from optuna.trial import FrozenTrial, TrialState, create_trial

from unet.sweep.space import Space, Values, cell, cell_count
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Trial, Validation

RANDOM_START = 8  # trials that end before TPE has enough to model


def propose(plan: SweepPlan, number: int, trials: Sequence[Trial]) -> Values:
    """A new trial's values. Its number picks the cell or seeds the draw, so no restart or other worker repeats them."""
    space = plan.space
    if plan.sweep.sampler == "grid":
        return cell(space, number)
    generator = random.Random(f"{plan.sweep.seed} {number}")
    values = _draw(plan, generator.getrandbits(32), [trial for trial in trials if trial.values])
    tried, cells = {frozenset(trial.values.items()) for trial in trials if trial.values}, cell_count(space)
    while len(tried) < cells < math.inf and frozenset(values.items()) in tried:
        values = cell(space, generator.randrange(int(cells)))
    return values


def _draw(plan: SweepPlan, seed: int, trials: Sequence[Trial]) -> Values:
    """Samples from a scratch study in which a failure counts as a poor result. Optuna would ignore it and retry."""
    if plan.sweep.sampler == "random":
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    else:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_START, constant_liar=True)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(_as_optuna_trial(trial, plan.space, plan.sign) for trial in trials)
    drawn = study.ask({name: dimension.distribution() for name, dimension in plan.space.items()})
    return {name: str(drawn.params[name]) for name in plan.space}


def _as_optuna_trial(trial: Trial, space: Space, sign: int) -> FrozenTrial:
    outcome = trial.outcome
    state, value = TrialState.PRUNED if outcome else TrialState.RUNNING, None
    if outcome and outcome.state == "complete" and outcome.value is not None:
        state, value = TrialState.COMPLETE, sign * outcome.value
    reached = outcome.curve[-1:] if outcome and outcome.state == "pruned" else []
    return create_trial(
        state=state,
        value=value,
        params={name: space[name].param(text) for name, text in trial.values.items()},
        distributions={name: dimension.distribution() for name, dimension in space.items()},
        intermediate_values={round(100 * share): sign * best for share, best in reached},
    )


def should_prune(plan: SweepPlan, validation: Validation, trials: Sequence[Trial]) -> bool:
    """Whether the best value so far is worse than the median of what complete trials had by then.

    "By then" is a share of each trial's own schedule, as trials may differ in their epochs and validation intervals.
    """
    share = validation.epoch / validation.epochs
    if not (plan.prunes and plan.sweep.prune_from <= share < 1):
        return False
    curves = (trial.outcome.curve for trial in trials if trial.outcome and trial.state == "complete")
    by_then = ([best for reached, best in curve if reached <= share] for curve in curves)
    peers = [bests[-1] for bests in by_then if bests]
    return len(peers) >= plan.sweep.prune_after_trials and plan.sign * (validation.best - median(peers)) < 0
