"""What a sweep is asked to do: its settings, read and checked before anything runs."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unet.config import settings_of
from unet.config.sweep_config import load_sweep_config, load_trial_config
from unet.errors import InputError
from unet.files import Paths, absolute_paths
from unet.settings import Config, Sweep
from unet.sweep.comparability import refuse_incomparable
from unet.sweep.space import Space, cell_count, parse_space, values_to_check

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
# These may differ between machines and between starts. The data is compared by its contents.
_LOCAL_SETTINGS = {
    *(f"Data.{name}" for name in ("path", "valid_path", "test_path", "images_dir", "masks_dir", "class_file")),
    *("Data.workers", "Data.cache_dir", "Data.cache_gigabytes", "Experiment.device", "Trainer.save_every_seconds"),
}


@dataclass(frozen=True)
class SweepPlan:
    sweep: Sweep
    text: str  # every binding but the storage URL, as gin text
    space: Space
    variants: list[Config]  # one for each value of each swept setting

    @property
    def config(self) -> Config:
        """A trial's settings, in which to look up those that are not swept."""
        return self.variants[0]

    @property
    def monitor(self) -> str:
        return self.config.trainer.monitor

    @property
    def sign(self) -> int:
        """A value times this is higher for the better trial."""
        return -1 if self.monitor == "loss" else 1

    @property
    def prunes(self) -> bool:
        return self.sweep.sampler != "grid" if self.sweep.prune is None else self.sweep.prune

    @property
    def max_trials(self) -> float:
        open_ended = self.sweep.hours or self.sweep.sampler == "grid"
        return min(self.sweep.trials or (math.inf if open_ended else DEFAULT_TRIALS), cell_count(self.space))

    def terms(self) -> dict[str, Any]:
        """The settings that every worker on one study must share, by the names that messages show."""
        settings = {name: value for name, value in settings_of(self.config).items() if name not in _LOCAL_SETTINGS}
        for name in ("UNet.pretrained", "Experiment.init_from"):
            if isinstance(settings[name], str):
                settings[name] = Path(settings[name]).name
        return {
            "what Sweep.space searches": ", ".join(self.space),
            **{f"Sweep.space[{name!r}]": str(dimension) for name, dimension in self.space.items()},
            "Sweep.sampler": self.sweep.sampler,
            **{name: value for name, value in settings.items() if name not in self.space},
            "the @references": [line for line in self.config.references.splitlines() if line and line[0] != "#"],
        }


def plan_sweep(
    files: Sequence[str | Path], params: Sequence[str], data: Paths, stored: Path | None = None
) -> SweepPlan:
    """`stored` is the sweep.gin of a sweep to continue."""
    sweep, text = load_sweep_config(files, params, data, stored)
    if pinned := _pinned(sweep, params):
        logger.info("Set by --gin-param, and so not searched: %s.", ", ".join(pinned))
        kept = {name: written for name, written in sweep.space.items() if name not in pinned}
        params = [*params, f"Sweep.space = {kept!r}"]
    paths = absolute_paths(load_trial_config(text, {}).data.path)  # so that it resumes from any working directory
    sweep, text = load_sweep_config(files, params, paths or (), stored)
    space = parse_space(sweep.space)
    _refuse_unsearchable(space, sweep, text)
    variants = [load_trial_config(text, values) for values in values_to_check(space)]
    refuse_incomparable(space, variants)
    return SweepPlan(sweep, text, space, variants)


def _refuse_unsearchable(space: Space, sweep: Sweep, text: str) -> None:
    if not space:
        raise InputError("There is nothing to search. Set Sweep.space, as config/sweep.gin does, in a --config-file.")
    for name, dimension in space.items():
        owner = name.rpartition("/")[2].rpartition(".")[0]
        if sweep.sampler == "grid" and dimension.size == math.inf:
            raise InputError(f"A grid cannot cover the {dimension.kind} range of {name}. List its values instead.")
        if owner == "Sweep":
            raise InputError(f"{name} steers the sweep and cannot be swept. Take it out of Sweep.space.")
        if owner.startswith("A.") and f"{owner.removeprefix('A.')}(" not in text:
            raise InputError(f"Sweeping {name} would change nothing. Add @{owner}() to Augmentation.transforms.")


def _pinned(sweep: Sweep, params: Sequence[str]) -> list[str]:
    """The swept settings that a --gin-param fixes. It wins over the files, and so over a space written in one."""
    names = [param.partition("=")[0].strip() for param in params]
    return [] if "Sweep.space" in names else [name for name in sweep.space if name in names]
