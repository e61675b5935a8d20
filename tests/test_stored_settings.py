import pytest

from unet.stored_settings import RENAMED_SETTINGS, rename_settings, upgrade_settings


@pytest.fixture(autouse=True)
def renamed(monkeypatch):
    monkeypatch.setitem(RENAMED_SETTINGS, "Data.words", "Data.ocr")
    monkeypatch.setitem(RENAMED_SETTINGS, "Trainer.rate", "Optimizer.learning_rate")


def test_stored_values_follow_a_renamed_setting_and_lose_a_removed_one():
    stored = {"Data.words": "Data.words", "Trainer.rate": 0.1, "Data.path": "a", "Data.removed": 1}
    assert upgrade_settings(stored) == {"Data.ocr": "Data.words", "Optimizer.learning_rate": 0.1, "Data.path": "a"}


def test_only_whole_names_change_in_gin_text():
    kept = "Data.words_each = 2\nData.path = '/sets/Data.words'\nmine.Data.words = 3\n"
    assert rename_settings(f"{kept}unet.Data.words = 'a'\nSweep.space = {{'Trainer.rate': [1]}}") == (
        f"{kept}Data.ocr = 'a'\nSweep.space = {{'Optimizer.learning_rate': [1]}}"
    )
