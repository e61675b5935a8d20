import json
from dataclasses import replace

import pytest

from tests.builders import tiny_spec
from tests.inference_builders import ColourModel
from tests.inference_datasets import unet_command, write_coco
from unet.data.dataset import load_dataset
from unet.data.seen import Seen
from unet.data.splits import StoredSplit
from unet.model.checkpoints import Trained
from unet.settings import Data
from unet.workflows import compare, evaluate
from unet.workflows.seen_images import describe_images

pytestmark = pytest.mark.usefixtures("narrow_model")


class HalfBlind(ColourModel):
    """Sees no green from row 52 down, where the later pages have more and more."""

    def features(self, images, mirrored=None):
        images = images.clone()
        images[:, 52:, :, 1] = 0
        return super().features(images)


@pytest.fixture
def runs(monkeypatch):
    """Adds a run by name, as if trained on `path`."""
    known = {}

    def add(name, model, path, seed=7, **settings):
        dataset = load_dataset(Data(str(path)), seed, ["train", "valid"])
        digests = StoredSplit.of(dataset).digests
        description = describe_images({}, Seen.of(dataset.splits["train"])) | {"digests": digests, "settings": settings}
        known[name] = Trained(model, 0.5, Data(str(path)), seed, digests, path, description)
        return known[name]

    for module in (compare, evaluate):
        monkeypatch.setattr(module, "open_run", known.__getitem__)
    return add


def as_json(*arguments):
    result = unet_command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_runs_are_compared_with_the_first_on_the_test_split(runs, tmp_path):
    write_coco(tmp_path / "train", 3)
    write_coco(tmp_path / "test", 12, first=3)
    runs("old", HalfBlind(), tmp_path, epochs=1, rate=0.1)
    runs("new", ColourModel(), tmp_path, epochs=2, rate=0.1)
    result, alone = as_json("compare", "old", "new", "old"), as_json("evaluate", "old")
    assert (result["split"], result["images"], result["settings"]) == ("test", 12, {"epochs": [1, 2, 1]})
    assert result["runs"][0]["intervals"] == alone["intervals"]
    assert alone["intervals"].keys() == {name for name, value in alone.items() if type(value) is float} - {"threshold"}
    assert alone["score"] == pytest.approx((alone["foreground_miou"] + alone["ap"] + alone["box_macro_f1"]) / 3)
    gain, nothing = result["comparisons"]
    assert gain["metrics"]["miou"]["difference"] == pytest.approx(1 - alone["miou"])
    verdicts = [gain["metrics"][name]["verdict"] for name in ("miou", "score", "box_accuracy")]
    assert verdicts == ["better", "better", "same"]
    assert gain["changed_images"][0]["image"] == "test/page14.png"
    assert ({each["verdict"] for each in nothing["metrics"].values()}, nothing["changed_images"]) == ({"same"}, [])
    lines = [line.split() for line in unet_command("compare", "new", "old").stdout.splitlines()]
    assert ["epochs", "2", "1"] in lines and ["miou", "worse"] in [line[:1] + line[-1:] for line in lines]


def test_images_that_any_run_trained_on_are_left_out(runs, tmp_path):
    first = runs("a", ColourModel(), write_coco(tmp_path / "early", 5))
    second = runs("b", ColourModel(mask_classes=()), write_coco(tmp_path / "later", 5, first=3))
    trained = first.digests["train"].keys() | second.digests["train"]
    data = write_coco(tmp_path / "sets/test", 12).parent
    result = as_json("compare", "a", "b", "--data", data)
    assert (result["images"], result["seen_in_training"]) == (12 - len(trained), len(trained))
    metrics = result["comparisons"][0]["metrics"]
    assert "miou" not in metrics and metrics["score"]["difference"] == 0
    refused = unet_command("compare", "a", "b", "--data", write_coco(tmp_path / "seen/test", 1, _one_of(trained)))
    assert (refused.exit_code, "none that no run trained on" in refused.stderr) == (2, True)


def test_without_a_test_split_validation_images_are_used_with_a_warning(runs, tmp_path):
    run = runs("a", ColourModel(), write_coco(tmp_path, 10))
    result = as_json("compare", "a", "a")
    assert result["images"] == len(run.digests["valid"])
    assert "flatters" in result["notes"][-1]


def test_runs_that_cannot_be_compared_are_refused(runs, tmp_path):
    runs("boxes", ColourModel(), write_coco(tmp_path, 3))
    runs("words", ColourModel(), tmp_path).model.spec = replace(tiny_spec(), text_unit="words")
    for arguments, message in ((["boxes"], "two runs"), (["boxes", "words"], "of one kind")):
        result = unet_command("compare", *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)


def _one_of(pages):
    return int(min(pages).removeprefix("page").removesuffix(".png"))
