import math
from statistics import median

import pytest

from tests.sweep_parts import plan_of, trial_of
from unet.sweep.sampling import propose, should_prune
from unet.sweep.trial_records import Validation

RATE = "Optimizer.learning_rate"
RATES = f"{{'{RATE}': {{'log': (1e-6, 1)}}}}"


def search(plan, count, judge=lambda values: ("complete", 0.5)):
    trials = []
    for number in range(count):
        values = propose(plan, number, trials)
        trials.append(trial_of(number, values, *judge(values)))
    return [trial.values for trial in trials]


def exponent(values):
    return math.log10(float(values[RATE]))


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe"])
def test_a_finite_space_is_covered_without_a_repeat(sampler):
    plan = plan_of(
        "{'Optimizer.name': ['sgd', 'adam'], 'Trainer.epochs': {'int': (3, 8)}}", f"Sweep.sampler = '{sampler}'"
    )
    cells = {tuple(values.values()) for values in search(plan, 12)}
    assert cells == {(name, str(epochs)) for name in ("'sgd'", "'adam'") for epochs in range(3, 9)}


def test_random_draws_follow_the_number_and_the_log_scale():
    plan = plan_of(RATES, "Sweep.sampler = 'random'")
    drawn = search(plan, 60)
    assert propose(plan, 17, []) == drawn[17]
    assert len(set(map(exponent, drawn))) == 60
    assert -4 < median(map(exponent, drawn)) < -2


@pytest.mark.parametrize(("monitor", "sign"), [("score", -1), ("loss", 1)])
def test_tpe_closes_in_on_the_best_and_shuns_failures(monitor, sign):
    def judge(values):
        return ("failed", None) if exponent(values) > -2 else ("complete", sign * abs(exponent(values) + 4))

    late = [*map(exponent, search(plan_of(RATES, f"Trainer.monitor = '{monitor}'"), 40, judge)[20:])]
    assert median(abs(each + 4) for each in late) < 0.7  # chance gives 1.5
    assert sum(each > -2 for each in late) <= 3  # and 7 of these


def test_pruning_compares_equal_shares_of_unequal_schedules():
    plan = plan_of(RATES, "Sweep.prune_after_trials = 3")
    curves = [[(0.25, 0.1), (0.5, 0.2), (1, 0.9)], [(0.4, 0.3), (1, 0.9)], [(0.1, 0), (0.5, 0.4), (0.6, 0.8), (1, 0.9)]]
    peers = [trial_of(number, state="complete", curve=curve) for number, curve in enumerate(curves)]
    unfit = [trial_of(3, state="complete", curve=[(1, 0.9)]), trial_of(4, state="recovered", curve=[(0.5, 0.9)])]

    def pruned(epoch, epochs, best, plan=plan, trials=peers + unfit):
        return should_prune(plan, Validation(epoch, epochs, best), trials)

    assert pruned(5, 10, 0.29) and pruned(50, 100, 0.29)  # the median at half time is 0.3
    assert not pruned(5, 10, 0.3)
    assert not pruned(2, 10, -1)  # too early
    assert not pruned(10, 10, -1)  # done anyway
    assert not pruned(5, 10, -1, trials=peers[:2] + unfit)
    by_loss = plan_of(RATES, "Sweep.prune_after_trials = 3", "Trainer.monitor = 'loss'")
    assert pruned(5, 10, 0.31, by_loss) and not pruned(5, 10, 0.29, by_loss)
