from tests.sweep_parts import brief_of, read_rows, trial_of
from unet.sweep.folder import SweepFolder
from unet.sweep.plot import write_plot
from unet.sweep.report import write_report


def test_users_text_stays_text_and_a_recovered_trial_wins_only_alone(tmp_path):
    names = ["=1+1", r"$\bad{$"]
    brief, folder = brief_of({"Experiment.init_from": names}), SweepFolder(tmp_path)
    folder.prepare(resume=False)
    first, second = ({"Experiment.init_from": repr(name)} for name in names)
    recovered = trial_of(0, first, "recovered", 0.9, reason="@home", config="Trainer.epochs = 1")
    complete = trial_of(1, second, "complete", 0.1, config="Trainer.epochs = 2")

    write_report(brief, folder, [recovered])
    assert "did not run as asked" in (tmp_path / "best.gin").read_text()
    write_report(brief, folder, [recovered, complete])
    assert (tmp_path / "best.gin").read_text().endswith("Trainer.epochs = 2")
    cells = [(row["Experiment.init_from"], row["reason"]) for row in read_rows(tmp_path)]
    assert cells == [("'=1+1", "'@home"), (names[1], "")]
    write_plot(brief, [recovered, complete], tmp_path / "scores.png")  # a formula would not parse
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")
