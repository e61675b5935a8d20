"""Shares the machine out between trials."""

import logging
from collections.abc import Mapping

from unet.errors import InputError, RunError
from unet.settings import Config
from unet.sweep.child_process import ChildProcess
from unet.sweep.sweep_plan import SweepPlan
from unet.sweep.trial_records import Requirements, Slot

logger = logging.getLogger(__name__)

# One trial leaves a GPU idle while it starts, validates and saves. Beyond four, they only wait for each other.
MOST_PER_GPU = 4
GIB_PER_TRIAL = 9
CORES_PER_TRIAL = 4


def probe_devices(method: str, plan: SweepPlan) -> tuple[str, dict[str, float]]:
    """A start method that works, and each device's memory in GiB. A child looks, so this process holds no GPU."""
    answer = _probe(method, plan)
    if method != "spawn" and not isinstance(answer, dict | InputError):
        logger.warning("Trials cannot be forked here (%s), so each one imports torch anew.", answer)
        method, answer = "spawn", _probe("spawn", plan)
    if isinstance(answer, dict):
        return method, answer
    raise answer if isinstance(answer, InputError) else RunError(f"Cannot start a trial's process: {answer}")


def _probe(method: str, plan: SweepPlan) -> object:
    requirements = Requirements(
        plan.config.experiment.device,
        plan.monitor,
        {each.precision for each in plan.variants},
        {(each.unet.encoder, _encoder_weights(each)) for each in plan.variants},
        {each.experiment.init_from for each in plan.variants if each.experiment.init_from},
    )
    child = ChildProcess(method, "probe", requirements)
    try:
        while True:
            ended = child.ended
            for message in child.messages():
                return message
            if ended:
                return child.cause_of_end()
            ChildProcess.wait_for_any([child], 1)
    finally:
        child.kill()


def _encoder_weights(config: Config) -> bool | str:
    if config.experiment.init_from:
        return False
    bound = config.unet.pretrained
    return config.data.path is not None if bound is None else bound


def plan_slots(devices: Mapping[str, float], per_device: int | None, max_trials: float, cores: int) -> list[Slot]:
    """The slots, in the order in which to fill them: every device gets one trial before any gets two."""
    counts = {name: per_device or _trials_that_fit(name, gib, cores // len(devices)) for name, gib in devices.items()}
    places = [name for turn in range(max(counts.values())) for name, count in counts.items() if turn < count]
    places = places[: int(min(len(places), max_trials))]
    return [Slot(name, places.count(name), len(places), max(1, cores // len(places))) for name in places]


def _trials_that_fit(device: str, gib: float, cores: int) -> int:
    by_memory = int(gib // GIB_PER_TRIAL) if device != "cpu" else MOST_PER_GPU
    return max(1, min(MOST_PER_GPU, by_memory, cores // CORES_PER_TRIAL))
