"""A run's folder: its files, and how to tell it from any other folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from unet.files import write_text
from unet.files.guard import LOCK, claim_folder
from unet.loading.cache import delete_cache


@dataclass(frozen=True)
class RunFolder:
    path: Path
    parent: "RunFolder | None" = None  # the run of which this is an earlier round

    @property
    def whole(self) -> "RunFolder":
        return self.parent or self

    def round(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"round-{number}", self)

    @property
    def best(self) -> Path:
        return self.path / "best.pt"

    @property
    def last(self) -> Path:
        return self.path / "last.pt"

    @property
    def config(self) -> Path:
        return self.path / "config.gin"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def unlabelled(self) -> Path:
        return self.path / "unlabelled.json"

    @property
    def labels(self) -> Path:
        return self.path / "pseudo-labels"

    @property
    def cache(self) -> Path:
        return self.path / ".cache"

    @property
    def demo(self) -> Path:
        return self.path / "demo-data"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def crash(self, rank: int) -> Path:
        return self.path / (f"crash-{rank}.pt" if rank else "crash.pt")

    def crashes(self) -> list[Path]:
        return sorted([*self.path.glob("crash.pt"), *self.path.glob("crash-[0-9]*.pt")])

    def has_learnt(self) -> bool:
        return self.last.exists() or self.round(0).last.exists()

    def holds_run(self) -> bool:
        """Other programs also write files of these names, so the log must be ours. A last.pt is checked when read."""
        if self.has_learnt():
            return True
        has_images = (self.path / "split.json").is_file() or self.unlabelled.is_file()
        if not (has_images and self.config.is_file() and self.log.is_file()):
            return False
        with self.log.open("rb") as file:
            start = file.read(1024)
        killed_at_once = not start and (self.path / LOCK).exists()
        return killed_at_once or b" joint-unet " in start

    def read_metrics(self) -> dict[str, Any]:
        """Empty if metrics.json is missing or damaged. The checkpoints hold all of it but the speed."""
        try:
            metrics = json.loads((self.path / "metrics.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return metrics if isinstance(metrics, dict) else {}

    def write_json(self, name: str, content: Any) -> None:
        write_text(self.path / name, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def new_run_path(data_path: str | list[str] | None) -> Path:
    name = (
        "demo" if data_path is None else Path(data_path if isinstance(data_path, str) else data_path[0]).resolve().stem
    )
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


@contextmanager
def claim(folder: RunFolder, resume: bool) -> Iterator[None]:
    """Holds the folder for this process, and then deletes the image cache."""
    with claim_folder(folder.path, "run", folder.holds_run, resume):
        try:
            yield
        finally:
            delete_cache(folder.cache)
