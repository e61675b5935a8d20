import re

import pytest

from tests.sweep_parts import plan_of
from unet.config import load_config
from unet.errors import InputError
from unet.stored_settings import RENAMED_SETTINGS, rename_settings, upgrade_settings
from unet.sweep.leases import Leases
from unet.sweep.storage import Storage
from unet.sweep.study import Study
from unet.sweep.sweep_folder import SweepFolder
from unet.sweep.sweep_plan import plan_sweep
from unet.sweep.trial_records import Outcome
from unet.training.resume import resumed_config
from unet.training.run_folder import RunFolder

OLD, NEW = "Trainer.rate", "Optimizer.learning_rate"


@pytest.fixture(autouse=True)
def renamed(monkeypatch):
    monkeypatch.setitem(RENAMED_SETTINGS, "Data.words", "Data.ocr")
    monkeypatch.setitem(RENAMED_SETTINGS, OLD, NEW)


def test_stored_values_follow_a_renamed_setting_and_lose_a_removed_one():
    stored = {"Data.words": "Data.words", "Trainer.rate": 0.1, "Data.path": "a", "Data.removed": 1}
    assert upgrade_settings(stored) == {"Data.ocr": "Data.words", "Optimizer.learning_rate": 0.1, "Data.path": "a"}


def test_only_whole_names_change_in_gin_text():
    kept = "Data.words_each = 2\nData.path = '/sets/Data.words'\nmine.Data.words = 3\n"
    assert rename_settings(f"{kept}unet.Data.words = 'a'\nSweep.space = {{'Trainer.rate': [1]}}") == (
        f"{kept}Data.ocr = 'a'\nSweep.space = {{'Optimizer.learning_rate': [1]}}"
    )


def test_a_run_resumes_with_a_former_name_but_a_users_file_is_told_the_new_one(tmp_path):
    (tmp_path / "config.gin").write_text("Trainer.rate = 0.25\n")
    assert resumed_config(RunFolder(tmp_path), [], [], None).optimizer.learning_rate == 0.25
    with pytest.raises(InputError, match=r"no setting Trainer.rate. Did you mean Optimizer.learning_rate\?"):
        load_config([tmp_path / "config.gin"])


def test_a_stored_grid_goes_on_with_the_cells_that_it_lacks(tmp_path, monkeypatch):
    folder = SweepFolder(tmp_path)

    def work(plan, count):
        study = Study(Storage(None, folder.journal), plan)
        study.agree_on(plan.terms())
        leases = Leases(plan, study, folder)
        for _ in range(count):
            lease = leases.acquire([])
            leases.release(lease, Outcome("complete", value=0.5, config=f"{NEW} = 0.1"))
        return study.trials()

    space = {"Optimizer.learning_rate": [0.1, 0.2], "Precision.opt_level": ["O0", "O1"]}
    with monkeypatch.context() as patch:  # the former name sorts last, and today's first
        patch.setattr("unet.sweep.space.original_name", lambda name: name.replace(NEW, OLD))
        before = plan_of(space, "Sweep.sampler = 'grid'", "Data.ocr = 'dataset'")
    folder.save(before.text, None, tmp_path)
    work(before, 2)
    for path in (folder.config, folder.journal):
        path.write_text(re.sub(r"Data.ocr\b", "Data.words", path.read_text().replace(NEW, OLD)))

    trials = work(plan_sweep([], [], [], folder.config), 2)
    cells = [(trial.values["Precision.opt_level"], trial.values[NEW]) for trial in trials]
    assert cells == [("'O0'", "0.1"), ("'O0'", "0.2"), ("'O1'", "0.1"), ("'O1'", "0.2")]
    assert trials[0].outcome.config == f"{NEW} = 0.1"
    with pytest.raises(InputError, match="ocr was 'dataset' and is now 'tesseract'"):
        work(plan_sweep([], ["Data.ocr = 'tesseract'"], [], folder.config), 0)


def test_a_run_from_before_a_setting_reads_its_data_as_it_did(tmp_path):
    file = tmp_path / "config.gin"
    for text, origin in (("Data.path = 'voc'", 0), ("Data.voc_origin = None", None)):
        file.write_text(text)
        assert load_config(stored=file).data.voc_origin == origin
