import os
from pathlib import Path

from tests.sweep_parts import plan_of, read_rows, trial_of
from unet.sweep.outcomes import write_outcome
from unet.sweep.result_files import write_results
from unet.sweep.score_plot import write_plot
from unet.sweep.sweep_folder import SweepFolder


def test_users_text_stays_text_and_a_recovered_trial_wins_only_alone(tmp_path):
    names = ["=1+1", r"$\bad{$"]
    plan, folder = plan_of({"Experiment.init_from": names}), SweepFolder(tmp_path)
    first, second = ({"Experiment.init_from": repr(name)} for name in names)
    recovered = trial_of(0, first, "recovered", 0.9, reason="@home", config="Trainer.epochs = 1")
    complete = trial_of(1, second, "complete", 0.1, config="Trainer.epochs = 2")

    write_results(plan, folder, [recovered])
    assert "did not run as asked" in (tmp_path / "best.gin").read_text()
    write_results(plan, folder, [recovered, complete])
    assert (tmp_path / "best.gin").read_text().endswith("Trainer.epochs = 2")
    cells = [(row["Experiment.init_from"], row["reason"]) for row in read_rows(tmp_path)]
    assert cells == [("'=1+1", "'@home"), (names[1], "")]
    write_plot(plan, [recovered, complete], tmp_path / "scores.png")  # a formula would not parse
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")


def test_only_the_best_trials_and_continued_ones_keep_their_checkpoints(tmp_path):
    plan, folder = plan_of({"Trainer.epochs": [1, 2, 3, 4]}, "Sweep.keep_checkpoints = 1"), SweepFolder(tmp_path)
    results = [("complete", 0.1), ("complete", 0.9), ("pruned", 0.2), (None, None)]
    trials = [trial_of(number, {"Trainer.epochs": str(number + 1)}, *result) for number, result in enumerate(results)]
    for trial in trials:
        folder.trial(trial.number).mkdir(parents=True)
        (folder.trial(trial.number) / "last.pt").touch()
        if trial.outcome:
            write_outcome(folder.trial(trial.number), trial.outcome)
    os.utime(folder.trial(2) / "trial.json", (0, 0))
    write_results(plan, folder, trials)
    assert sorted(int(path.parent.name) for path in tmp_path.glob("trials/*/last.pt")) == [1, 2, 3]


def test_by_default_no_checkpoint_is_deleted_and_rows_follow_a_moved_folder(tmp_path):
    plan, folder = plan_of({"Trainer.epochs": {"int": (1, 99)}}), SweepFolder(tmp_path)
    trials = [trial_of(number, {"Trainer.epochs": str(number + 1)}, "pruned", 0.1) for number in range(30)]
    for trial in trials:
        folder.trial(trial.number).mkdir(parents=True)
        (folder.trial(trial.number) / "last.pt").touch()
        write_outcome(folder.trial(trial.number), trial.outcome)
    write_results(plan, folder, trials)
    assert [Path(row["folder"], "last.pt").exists() for row in read_rows(tmp_path)] == [True] * 30


def test_a_table_that_is_open_in_a_spreadsheet_is_kept_beside_it(tmp_path, monkeypatch, log):
    plan, folder = plan_of({"Trainer.epochs": [1, 2]}), SweepFolder(tmp_path)
    trials = [trial_of(number, {"Trainer.epochs": str(number + 1)}, "complete", number / 2) for number in (0, 1)]
    write_results(plan, folder, trials[:1])
    replace, held = Path.replace, {"trials.csv"}

    def as_on_windows(path, target):
        if target.name in held:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_results(plan, folder, trials)
    newer = (tmp_path / "trials.new.csv").read_bytes()
    assert (len(read_rows(tmp_path)), "trials.new.csv" in log.text) == (1, True)
    assert (tmp_path / "best.gin").read_text().startswith("# Trial 1")
    held.add("trials.new.csv")
    write_results(plan, folder, trials)
    held.clear()
    write_results(plan, folder, trials)
    assert [path.read_bytes() for path in tmp_path.glob("trials*.csv*")] == [newer]
