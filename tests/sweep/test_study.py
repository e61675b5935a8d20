"""Several workers on one study, in a file and in PostgreSQL, without any training."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import optuna
import pytest

from tests.sweep_parts import plan_of, trial_of
from unet.errors import InputError
from unet.sweep import leases as leases_module
from unet.sweep.leases import Leases
from unet.sweep.storage import Storage
from unet.sweep.study import Study, hours_spent
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.trial_records import Outcome

DONE = Outcome("complete", value=0.5)


@pytest.fixture(params=["file", "postgres"])
def join(request, tmp_path):
    """Makes a worker on this test's study, with its own connection."""
    url = request.getfixturevalue("postgres") if request.param == "postgres" else None

    def worker(folder_name, *params):
        grid = ["Sweep.sampler = 'grid'", f"Sweep.study = '{tmp_path.name}'", *params]
        plan, folder = plan_of("{'Trainer.epochs': {'int': (1, 9)}}", *grid), SweepFolder(tmp_path / folder_name)
        study = Study(stack.enter_context(closing(Storage(url, tmp_path / "study.journal"))), plan)
        study.agree_on(plan.terms())
        leases = Leases(plan, study, folder)
        leases.refresh()
        return leases

    with ExitStack() as stack:
        yield worker


def work_off(worker):
    cells = []
    while lease := worker.acquire([]):
        cells.append(int(lease.trial.values["Trainer.epochs"]))
        worker.release(lease, DONE)
        worker.refresh()
    return cells


def test_racing_workers_keep_to_the_budget_and_share_no_cell(join):
    workers = [join(name, "Sweep.trials = 6") for name in "aabc"]
    with ThreadPoolExecutor(len(workers)) as pool:
        assert sorted(cell for cells in pool.map(work_off, workers) for cell in cells) == [1, 2, 3, 4, 5, 6]
    assert work_off(join("d")) == [7, 8, 9]


def test_the_loser_of_the_last_place_costs_the_grid_no_cell(join):
    first, second = join("a", "Sweep.trials = 1"), join("b", "Sweep.trials = 1")
    assert (work_off(first), work_off(second)) == ([1], [])
    assert work_off(join("b", "Sweep.trials = 3")) == [2, 3]


def test_a_trial_is_taken_over_only_when_its_worker_is_gone(join, monkeypatch):
    owner = join("a", "Sweep.trials = 1")
    lease = owner.acquire([])
    neighbour, remote = join("a", "Sweep.trials = 1"), join("b", "Sweep.trials = 1")
    assert neighbour.acquire([]) is None and remote.acquire([]) is None

    now = leases_module.time.monotonic
    monkeypatch.setattr(leases_module.time, "monotonic", lambda: now() + 200)
    owner.heartbeat(lease, now=True)
    remote.refresh()
    assert remote.acquire([]) is None  # it has just been heard from
    monkeypatch.setattr(leases_module.time, "monotonic", lambda: now() + 400)
    remote.refresh()
    taken = remote.acquire([])
    assert (taken.trial.number, taken.trial.values) == (0, lease.trial.values)
    owner.refresh()
    assert not owner.still_owns(lease) and remote.still_owns(taken)


def test_trials_that_end_while_a_worker_looks_for_one_are_passed_over(join):
    neighbour, remote = join("a"), join("b")
    running = [(worker, worker.acquire([])) for worker in (neighbour, remote)]
    late = join("a")  # which sees both unfinished
    for worker, lease in running:
        worker.release(lease, DONE)
    assert late.acquire([]).trial.number == 2


def test_a_released_trial_that_another_worker_has_since_taken_is_left_to_it(join):
    first, second = join("a"), join("b")
    leases = [first.acquire([]), second.acquire([])]
    second.release(leases[1], None)
    late = join("a")  # which sees trial 1 released
    first.release(leases[0], DONE)
    assert join("c").acquire([]).trial.number == 1
    assert late.acquire([]).trial.number == 2


def test_the_time_budget_is_shared(join):
    assert work_off(join("a", "Sweep.hours = 1e-12")) == [1]
    assert work_off(join("b", "Sweep.hours = 1e-12")) == []


def test_hours_count_overlaps_once_and_pauses_not_at_all():
    trials = [
        trial_of(0, spans=[(0, 3600), (36000, 37800)]),
        trial_of(1, spans=[(1800, 5400)]),
        trial_of(2, spans=[(9, 99)]),
    ]
    assert hours_spent(trials) == 2


def test_a_worker_with_other_settings_is_refused(join):
    join("a", "Optimizer.name = 'sgd'")
    join("b", "Optimizer.name = 'sgd'", "Data.workers = 3", "Data.path = 'elsewhere'")
    with pytest.raises(InputError, match="name was 'sgd' and is now 'adamw'"):
        join("c")


@pytest.mark.parametrize(
    ("space", "change"),
    [
        ({"Trainer.epochs": [1, 2]}, "searches was 'Data.batch_size, Trainer.epochs' and is now 'Trainer.epochs'"),
        ({"Trainer.epochs": [2, 1], "Data.batch_size": [4]}, "['Trainer.epochs'] was '[1, 2]' and is now '[2, 1]'"),
    ],
)
def test_a_changed_space_is_refused_with_only_what_changed(tmp_path, space, change):
    plan = plan_of({"Trainer.epochs": [1, 2], "Data.batch_size": [4]})
    study = Study(Storage(None, tmp_path / "journal"), plan)
    study.agree_on(plan.terms())
    with pytest.raises(InputError) as refusal:
        study.agree_on(plan_of(space).terms())
    assert change in str(refusal.value) and str(refusal.value).count(" was ") == 1


def test_optuna_reads_the_journal_even_after_a_torn_write(tmp_path):
    plan, folder = plan_of("{'Trainer.epochs': [3]}"), SweepFolder(tmp_path)
    Study(Storage(None, folder.journal), plan)
    with folder.journal.open("a") as file:
        file.write('{"op_code":4,"work')
    assert work_off(Leases(plan, Study(Storage(None, folder.journal), plan), folder)) == [3]
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder.journal)))
    best = optuna.load_study(study_name="sweep", storage=storage).best_trial
    assert (best.params, best.value) == ({"Trainer.epochs": "3"}, 0.5)


def test_a_study_from_a_later_release_is_refused(tmp_path, monkeypatch):
    study = Study(Storage(None, tmp_path / "journal"), plan_of("{'Trainer.epochs': [3]}"))
    study.agree_on({"old": 1})
    study.agree_on({"old": 1, "added since": 2})
    monkeypatch.setattr("unet.sweep.study.FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="later release"):
        study.agree_on({"old": 1})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("open", "shut", "authentication failed"), ("%40", "@", "write @ as %40"), ("/postgres", "/absent", "not exist")],
)
def test_a_refused_connection_does_not_show_the_password(postgres, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as refusal:
        Storage(postgres.replace(old, new), tmp_path / "journal")
    assert "sesame" not in str(refusal.value)
