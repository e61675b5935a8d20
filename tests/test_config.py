import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unet.config import format_config, load_config, settings_of
from unet.errors import InputError
from unet.settings import Config

ROOT = Path(__file__).parent.parent


def reloaded(config, folder):
    (folder / "saved.gin").write_text(format_config(config, {"Data.workers": 3}), encoding="utf-8")
    return load_config([folder / "saved.gin"])


def test_later_sources_win_and_includes_lie_beside_their_file(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "base.gin").write_text("Trainer.epochs = 99")
    (tmp_path / "sub/base.gin").write_text("Trainer.epochs = 1\nTrainer.patience = 1\nExperiment.seed = 1")
    text = "Trainer.epochs = 2\r\ninclude 'base.gin'  # näive\r\nTrainer.patience = 2\r\nData.path = 'a'"
    (tmp_path / "sub/main.gin").write_text(text, encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    config = load_config(["sub/main.gin"], ["Experiment.seed = 3"], data=r"C:\Users\b")
    assert (config.trainer.epochs, config.trainer.patience, config.experiment.seed) == (1, 2, 3)
    assert config.data.path == r"C:\Users\b"
    assert load_config().trainer.epochs is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Trainer.epocs = 3", r"line 2.*Did you mean Trainer.epochs\?"),
        ("Traner.epochs = 3", r"Did you mean Trainer.epochs\?"),
        ("Trainer.epochs = '3'", "Trainer.epochs = '3'.*integer"),
        ("Trainer.epochs = True", "Trainer.epochs.*integer"),
        ("Data.batch_size = 0", "Data.batch_size.*greater than or equal to 1"),
        ("Optimizer.learning_rate = 1e999", "Optimizer.learning_rate.*finite"),
        ("Optimizer.name = 'Adam'", "'adamw', 'adam' or 'sgd'"),
        ("Precision.opt_level = O1", "line 2.*quotes"),
        ("Data.masks_from_boxes = true", "line 2.*capitalised"),
        ("Data.image_size = (64,", "cannot read"),
        (r"Data.path = 'C:\new'", "forward slashes"),
        (r"Data.path = 'C:\Users'", "forward slashes"),
        ("epochs = 3", "sets nothing"),
        ("Trainer.epochs = %missing", "%missing is used but never set"),
        ("trian/Trainer.epochs = 3", "never used"),
        ("Criterion.box_loss = @nothing", "import line"),
        ("Augmentation.transforms = [@A.Rotate()]\nA.Rotate.limt = 3", "limt"),
        ("import no_such_module", "beside the config file"),
        ("include 'missing.gin'", "missing.gin.*include line"),
        ("include 'bad.gin'", "includes itself"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, message):
    (tmp_path / "bad.gin").write_text(f"# a comment\n{line}\n")
    with pytest.raises(InputError, match=message):
        load_config([tmp_path / "bad.gin"])


def test_references_scopes_and_macros_survive_saving(tmp_path):
    params = [
        "often = 0.75",
        "length = 7",
        "Trainer.epochs = %length",
        "Augmentation.transforms = [@A.HorizontalFlip(), @rare/A.HorizontalFlip()]",
        "A.HorizontalFlip.p = %often",
        "rare/A.HorizontalFlip.p = 0.1",
    ]
    config = reloaded(load_config(params=params), tmp_path)
    assert [transform.p for transform in config.augmentation.transforms] == [0.75, 0.1]
    assert (config.trainer.epochs, config.data.workers) == (7, None)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.text(st.characters(min_codepoint=32, codec="utf-8"), min_size=1) | st.just("a' # @A.B %c"))
def test_any_path_survives_saving(tmp_path_factory, path):
    assert reloaded(load_config(data=path), tmp_path_factory.getbasetemp()).data.path == path


def test_defaults_keep_their_types_through_saving(tmp_path):
    # Resuming compares settings as text, so 30 and 30.0 would be reported as a change.
    assert repr(settings_of(reloaded(Config(), tmp_path))) == repr(settings_of(Config()))


def test_the_shipped_config_shows_the_defaults():
    assert settings_of(load_config([ROOT / "config/config.gin"])) == settings_of(Config())


@pytest.mark.parametrize("path", sorted((ROOT / "config/datasets").glob("*.gin")), ids=lambda path: path.stem)
def test_each_dataset_config_names_its_data(path):
    assert load_config([path]).data.path == f"data/{path.stem.removesuffix('_words')}"


def test_the_accurate_config_changes_the_frozen_features_alone():
    changed = settings_of(load_config([ROOT / "config/accurate.gin"])).items()
    defaults = settings_of(Config())
    assert {name for name, value in changed if value != defaults[name]} == {"UNet.foundation"}


def test_the_settings_page_lists_every_setting_with_its_default():
    rows = re.findall(r"^\| `(\w+\.\w+)` \| `(.*?)` \|", (ROOT / "docs/settings.md").read_text("utf-8"), re.MULTILINE)
    assert dict(rows) == {name: repr(value) for name, value in settings_of(Config()).items()}


def test_the_settings_of_an_unused_transform_are_not_saved(tmp_path):
    assert reloaded(load_config(params=["A.Blur.p = 0.2"]), tmp_path).augmentation.transforms == ()


def test_shipped_files_are_found_anywhere_and_the_users_own_win(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = load_config([ROOT / "config/documents.gin"])
    (tmp_path / "mine.gin").write_text("include 'config/documents.gin'")
    assert load_config(["config/documents.gin"]) == load_config(["mine.gin"]) == shipped != load_config()
    with pytest.raises(InputError, match=r"Cannot read the config file config.none\.gin"):
        load_config(["config/none.gin"])
    (tmp_path / "config").mkdir()
    (tmp_path / "config/documents.gin").write_text("")
    assert load_config(["config/documents.gin"]) == load_config()
