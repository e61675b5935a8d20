"""What a sweep is asked to do: its settings, read and checked before anything runs."""

import logging
import math
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unet.config import settings_of
from unet.config.sweep_config import load_sweep_config, load_trial_config
from unet.errors import InputError
from unet.files import Paths
from unet.settings import Config, Sweep
from unet.sweep.comparability import refuse_incomparable
from unet.sweep.space import Space, Values, cell_count, parse_space, values_to_check
from unet.workflows.path_settings import with_absolute_paths

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 20
FOLD = "fold"  # a cross-validation's space has this in place of settings
# These may differ between machines and between starts. The data is compared by its contents.
_LOCAL_SETTINGS = {
    *(f"Data.{name}" for name in ("path", "valid_path", "test_path", "images_dir", "masks_dir", "class_file")),
    *("Data.workers", "Data.cache_dir", "Data.cache_gigabytes", "Experiment.device", "Trainer.save_every_seconds"),
}
_OF_FOLDS = ("trial_hours", "trials_per_device", "keep_checkpoints")  # the Sweep settings that folds take
_NAMED_FILES = (
    "UNet.pretrained",
    "UNet.foundation_weights",
    "UNet.text_encoder",
    "Experiment.init_from",
    "Experiment.teacher",
    "Data.ocr",
)


@dataclass(frozen=True)
class SweepPlan:
    sweep: Sweep
    text: str  # every binding but the storage URL, as gin text
    space: Space
    variants: list[Config]  # one for each value of each swept setting
    directory: Path  # where the sweep was started
    folds: int = 0  # of a cross-validation
    repeated: str | None = None  # the name in the space, a seed or the fold, over which trials are averaged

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
        if self.sweep.prune is None:  # a mean of the seeds that survived would flatter
            return self.sweep.sampler != "grid" and not self.repeated
        return self.sweep.prune

    @property
    def max_trials(self) -> float:
        open_ended = self.sweep.hours or self.sweep.sampler == "grid"
        return min(self.sweep.trials or (math.inf if open_ended else DEFAULT_TRIALS), cell_count(self.space))

    def terms(self) -> dict[str, Any]:
        """The settings that every worker on one study must share, by the names that messages show."""
        settings = {name: value for name, value in settings_of(self.config).items() if name not in _LOCAL_SETTINGS}
        return {
            "what Sweep.space searches": ", ".join(self.space),
            **{f"Sweep.space[{name!r}]": str(dimension) for name, dimension in self.space.items()},
            "Sweep.sampler": self.sweep.sampler,
            **{name: comparable_term(name, value) for name, value in settings.items() if name not in self.space},
            "the @references": [line for line in self.config.references.splitlines() if line and line[0] != "#"],
        }


def comparable_term(name: str, value: Any) -> Any:
    """Workers may keep a file anywhere, so only its name must agree."""
    return Path(value).name if name in _NAMED_FILES and isinstance(value, str) else value


def plan_sweep(
    files: Sequence[str | Path],
    params: Sequence[str],
    data: Paths,
    stored: Path | None = None,
    directory: Path | None = None,
    folds: int = 0,
) -> SweepPlan:
    """`stored` is the sweep.gin of a sweep to continue, and `directory` is where that was started."""
    sweep, text = load_sweep_config(files, params, data, stored)
    if folds:
        _refuse_search(sweep)
    elif pinned := _pinned(sweep, params):
        logger.info("Set by --gin-param, and so not searched: %s.", ", ".join(pinned))
        kept = {name: written for name, written in sweep.space.items() if name not in pinned}
        params = [*params, f"Sweep.space = {kept!r}"]
        sweep, text = load_sweep_config(files, params, data, stored)
    space = parse_space({FOLD: [*range(folds)]} if folds else sweep.space)
    _refuse_unsearchable(space, sweep, text)
    checked = [{}] if folds else list(values_to_check(space))
    variants = [load_trial_config(text, values) for values in checked]
    refuse_incomparable(checked[0], variants)
    paths = _absolute_bindings(variants, space)
    data = with_absolute_paths(variants[0]).data.path or ()
    sweep, text = load_sweep_config(files, [*params, *paths], data, stored)
    directory = directory or Path.cwd()
    variants = [trial_config(text, values, directory) for values in checked]
    if folds:
        return SweepPlan(replace(sweep, sampler="grid"), text, space, variants, directory, folds, FOLD)
    return SweepPlan(sweep, text, space, variants, directory, repeated=_seed_name(checked, variants))


def trial_config(text: str, values: Values, directory: Path) -> Config:
    """Paths among the swept `values` stay as written in the study, which machines share. They start at `directory`."""
    config = load_trial_config(text, values)
    with chdir(directory):
        return with_absolute_paths(config)


def _seed_name(checked: Sequence[Values], variants: Sequence[Config]) -> str | None:
    """What changes the seed: Experiment.seed, or a macro that it is bound to."""
    for values, config in zip(checked, variants, strict=True):
        if config.experiment.seed != variants[0].experiment.seed:
            return next(name for name in values if values[name] != checked[0][name])
    return None


def _refuse_search(sweep: Sweep) -> None:
    for name, value in vars(sweep).items():
        if name not in _OF_FOLDS and value != getattr(Sweep(), name):
            raise InputError(
                f"Sweep.{name} is set, but --folds searches nothing. Remove that line. "
                "To cross-validate a sweep's winner, use its best.gin."
            )


def _absolute_bindings(variants: Sequence[Config], space: Space) -> list[str]:
    """For the relative paths that all trials share."""
    written, absolute = [settings_of(each) for each in variants], settings_of(with_absolute_paths(variants[0]))
    relative = {name: value for name, value in written[0].items() if value != absolute[name] and name not in space}
    shared = [name for name, value in relative.items() if all(each[name] == value for each in written)]
    return [f"{name} = {absolute[name]!r}" for name in shared]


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
