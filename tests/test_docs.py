"""The manual's links, and the tutorial's own commands."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.builders import tiny_params
from unet import cli
from unet.data.demo import parts

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text("utf-8")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r'(?:\]\(|src=")(?!https://)([^)"]+)', prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in prose(ROOT / "README.md")] == []


def run(command):
    """In this process, as a shell would, and with a tiny model."""
    match [str(each) for word in shlex.split(command) for each in (Path().glob(word) if "*" in word else [word])]:
        case ["echo", setting, ">", name]:
            Path(name).write_text("\n".join([setting, *tiny_params("Trainer.epochs = 1", "UNet.max_detections = 5")]))
            return ""
        case ["unet", "export", *arguments]:  # tracing is slow, and has its own tests
            assert Path(cli.main.get_command(None, "export").make_context("export", arguments).params["run"]).is_dir()
            return None
        case ["unet", *arguments]:
            result = CliRunner().invoke(cli.main, arguments)
        case ["python", "-m", parts.__name__, *arguments]:
            result = CliRunner().invoke(parts.main, arguments)
        case _:
            pytest.fail(f"The test cannot run: {command}")
    assert result.exit_code == 0, (command, result.output, result.exception)
    return result.output


def test_the_tutorial(tmp_path, monkeypatch, quick_runs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "PHOTOS", {"train": 4, "test": 2, "new": 2})
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$`\n].*\n|\n)*)", TUTORIAL, re.MULTILINE):
        if (output := run(command)) is not None:
            shown_starts, starts = (set(re.findall(r"^ *(\S+)", text, re.MULTILINE)) for text in (shown, output))
            assert shown_starts <= starts, command
    exec(re.search(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)[1], names := {})
    assert set(names["counts"]) <= {"nut", "screw", "washer"}
    assert re.search(r"```csv\n(.*\n)", TUTORIAL)[1] in Path("results/counts.csv").read_text("utf-8")
    split = json.loads(Path("runs/second/split.json").read_text())
    assert sum("_new_" in name for name in (*split["train"], *split["valid"])) == 2
    corrected = json.loads(next(Path("round2/images").glob("*_new_00.json")).read_text())
    assert [shape["label"] for shape in corrected["shapes"]] == [part.label for part in parts.parts_of("new", 0)]


@pytest.mark.parametrize("command", ["write", "correct"])
def test_the_generator_leaves_other_folders_alone(command, tmp_path):
    (tmp_path / "images").mkdir()
    (mine := tmp_path / "images/a.json").write_text("{}")
    assert CliRunner().invoke(parts.main, [command, str(tmp_path)]).exit_code == 2
    assert list(tmp_path.rglob("*.*")) == [mine] and mine.read_text() == "{}"
