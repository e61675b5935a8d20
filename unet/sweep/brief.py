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
from unet.files import absolute_paths, path_list
from unet.settings import Config, Sweep
from unet.sweep.fairness import refuse_unfair
from unet.sweep.space import Space, cell_count, corners, parse_space

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
# These may differ between machines and between starts. The data is compared by its contents.
_LOCAL_SETTINGS = {
    *(f"Data.{name}" for name in ("path", "valid_path", "test_path", "images_dir", "masks_dir", "class_file")),
    *("Data.workers", "Data.cache_dir", "Data.cache_gigabytes", "Experiment.device", "Trainer.save_every_seconds"),
}


@dataclass(frozen=True)
class Brief:
    sweep: Sweep
    text: str  # every binding but the storage URL, as gin text
    space: Space
    variants: list[Config]  # from across the space

    @property
    def config(self) -> Config:
        """For the settings that are not swept."""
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
        """What all who work on one study must agree on."""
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


def read_brief(files: Sequence[str | Path], params: Sequence[str], data: Sequence[str | Path]) -> Brief:
    sweep, text = load_sweep_config(files, params, data)
    if pinned := _pinned(sweep, params):
        logger.info("Set by --gin-param, and so not searched: %s.", ", ".join(pinned))
        kept = {name: written for name, written in sweep.space.items() if name not in pinned}
        params = [*params, f"Sweep.space = {kept!r}"]
    paths = absolute_paths(load_trial_config(text, {}).data.path)  # so that it resumes from any working directory
    sweep, text = load_sweep_config(files, params, path_list(paths))
    space = parse_space(sweep.space)
    _refuse_unsearchable(space, sweep, text)
    variants = [load_trial_config(text, values) for values in corners(space)]
    refuse_unfair(space, variants)
    return Brief(sweep, text, space, variants)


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
    """--gin-param wins over the files, and so over a space that is written in one."""
    names = [param.partition("=")[0].strip() for param in params]
    return [] if "Sweep.space" in names else [name for name in sweep.space if name in names]
