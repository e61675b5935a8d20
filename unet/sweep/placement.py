"""Shares the machine out between trials."""

import logging
from collections.abc import Mapping
from pathlib import Path

from unet.errors import InputError, RunError
from unet.settings import Config
from unet.sweep.brief import Brief
from unet.sweep.processes import Child
from unet.sweep.records import Needs, Slot

logger = logging.getLogger(__name__)

# One trial leaves a GPU idle while it starts, validates and saves. Beyond four, they only wait for each other.
MOST_PER_GPU = 4
GIB_PER_TRIAL = 9
CORES_PER_TRIAL = 4


def survey_machine(method: str, brief: Brief) -> tuple[str, dict[str, float]]:
    """A start method that works, and each device's memory in GiB. A child looks, so this process holds no GPU."""
    answer = _ask(method, brief)
    if method != "spawn" and not isinstance(answer, dict | InputError):
        logger.warning("Trials cannot be forked here (%s), so each one imports torch anew.", answer)
        method, answer = "spawn", _ask("spawn", brief)
    if isinstance(answer, dict):
        return method, answer
    raise answer if isinstance(answer, InputError) else RunError(f"Cannot start a trial's process: {answer}")


def _ask(method: str, brief: Brief) -> object:
    needs = Needs(
        brief.config.experiment.device,
        {each.precision for each in brief.variants},
        {(each.unet.encoder, _encoder_weights(each)) for each in brief.variants},
        {each.experiment.init_from for each in brief.variants if each.experiment.init_from},
    )
    child = Child(method, "survey", needs)
    try:
        while True:
            ended = child.ended
            for message in child.messages():
                return message
            if ended:
                return child.cause_of_end()
            Child.wait_for_any([child], 1)
    finally:
        child.kill()


def _encoder_weights(config: Config) -> bool | str:
    if config.experiment.init_from:
        return False
    bound = config.unet.pretrained
    if isinstance(bound, str):
        return str(Path(bound).expanduser())
    return config.data.path is not None if bound is None else bound


def plan_slots(devices: Mapping[str, float], per_device: int | None, max_trials: float, cores: int) -> list[Slot]:
    """In the order in which to fill them: every device gets one trial before any gets two."""
    counts = {name: per_device or _fitting(name, gib, cores // len(devices)) for name, gib in devices.items()}
    places = [name for turn in range(max(counts.values())) for name, count in counts.items() if turn < count]
    places = places[: int(min(len(places), max_trials))]
    return [Slot(name, places.count(name), len(places), max(1, cores // len(places))) for name in places]


def _fitting(device: str, gib: float, cores: int) -> int:
    by_memory = int(gib // GIB_PER_TRIAL) if device != "cpu" else MOST_PER_GPU
    return max(1, min(MOST_PER_GPU, by_memory, cores // CORES_PER_TRIAL))
