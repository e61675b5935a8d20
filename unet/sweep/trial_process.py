"""What runs in a trial's own process."""

import logging
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import cv2
import torch

from unet.config import settings_of
from unet.devices import available_devices, is_out_of_memory, pick_device
from unet.errors import InputError, StoppedError, UnetError
from unet.files import write_text
from unet.files.guard import LOCK
from unet.loading.loader import plan_workers
from unet.logs import console_logging
from unet.model.checkpoints import read_checkpoint
from unet.model.encoder import DEFAULT_ENCODER, Encoder
from unet.process import reuse_freed_memory
from unet.settings import Config
from unet.sweep.outcomes import metric_name, summarise_trial, write_outcome
from unet.sweep.sweep_plan import trial_config
from unet.sweep.trial_records import IMAGE_TABLE, DataChanged, Job, Outcome, Requirements, State, Validation
from unet.training.history import Entry
from unet.training.precision import plan_precision
from unet.training.run_folder import RunFolder
from unet.training.run_plan import check_monitor
from unet.workflows.evaluate import assess, write_report
from unet.workflows.train import run_experiment

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 5  # a later answer is read at the next validation
_SLOT_SETTINGS = ("Experiment.device", "Data.workers", "Data.cache_dir")  # what the sweep sets for each trial


def probe(requirements: Requirements, link: Connection) -> None:
    """Sends the devices to use with their memory, or what is wrong with the settings that only torch can judge."""
    name = requirements.device
    try:
        check_monitor(requirements.monitor)
        first = pick_device(name)
        devices = [first] if ":" in (name or "") else [each for each in available_devices() if each.type == first.type]
        for precision in requirements.precisions:
            plan_precision(precision, first)
        for encoder, pretrained in requirements.encoders:
            Encoder(encoder or DEFAULT_ENCODER, 3, pretrained)  # also downloads the weights, once for all trials
        for earlier_run in requirements.earlier_runs:
            read_checkpoint(earlier_run)
        link.send({str(device): _memory_gib(device) for device in devices})
    except Exception as error:
        link.send(error if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


def _memory_gib(device: torch.device) -> float:
    return torch.cuda.get_device_properties(device).total_memory / 2**30 if device.type == "cuda" else 0.0


def run(job: Job, link: Connection) -> None:
    """Trains one trial and writes its trial.json, unless it is stopped from outside."""
    reuse_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), job.slot.cores))
    cv2.setNumThreads(min(cv2.getNumThreads(), job.slot.cores))
    with console_logging(job.log_level):
        try:
            write_outcome(job.folder, _TrialRunner(job, link).run())
        except StoppedError as stop:
            logger.info("The trial was stopped.")
            sys.exit(stop.exit_status)
        except _OtherDataError:
            shutil.rmtree(job.folder)  # it must start afresh once the data is back
            link.send(DataChanged())


def _contents(digests: dict[str, dict[str, str]]) -> dict[str, list[str]]:
    """Without the ids: where two datasets give the same one, the split decides which image keeps it."""
    return {split: sorted(each.values()) for split, each in digests.items()}


class _OtherDataError(Exception):
    pass


class _TrialRunner:
    def __init__(self, job: Job, link: Connection) -> None:
        self._job, self._link, self._folder = job, link, RunFolder(job.folder)
        self._asked = Config()
        self._epochs = 0
        self._pruned_after = 0
        self._evaluated: dict[str, float] = {}

    def run(self) -> Outcome:
        earlier = self._folder.read_metrics()  # a run that is resumed at its very end measures no speed
        state, reason = self._train()
        config = self._save_portable_config()
        metrics = earlier | self._folder.read_metrics()
        outcome = summarise_trial(metrics, self._asked.trainer.monitor, state, reason, self._epochs)
        outcome = replace(outcome, metrics=self._evaluated | outcome.metrics)
        measures = outcome.measures | {"side_by_side": self._job.slot.neighbours}
        if state != "complete":
            return replace(outcome, measures=measures)
        level = self._asked.precision.opt_level
        level_is_swept = "Precision.opt_level" in self._job.values
        if outcome.state == "complete" and level_is_swept and level not in metrics["precision"]:
            outcome = replace(outcome, reason=f"This device has no fast half precision, so {level} ran in float32.")
        return replace(outcome, measures=measures, config=config)

    def _train(self) -> tuple[State, str]:
        try:
            self._asked = trial_config(self._job.text, self._job.values, self._job.directory)
            if self._asked.data.path is None:
                self._job.folder.mkdir(exist_ok=True)
                (self._job.folder / LOCK).touch()  # or the run would take the demo for a user's files
                shutil.copytree(self._job.demo, self._folder.demo, dirs_exist_ok=True)
            run_experiment(self._config_for_slot(), self._job.folder, True, self._report, self._job.split)
            if self._job.is_fold:
                self._review()
        except StoppedError:
            if not self._pruned_after:
                raise
            return "pruned", f"Behind the median after epoch {self._pruned_after} of {self._epochs}."
        except _OtherDataError:
            raise
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, UnetError))
            kind = "Out of memory" if is_out_of_memory(error) else type(error).__name__
            reason = str(error) if isinstance(error, UnetError) else f"{kind}: {error}"
            return "failed", reason.partition("\n")[0]
        return "complete", ""

    def _review(self) -> None:
        """As `unet evaluate --split valid --out` would."""
        folder, device = self._job.folder, self._job.slot.device
        result = assess(str(folder), (), "valid", [str(self._folder.config)], device=device, with_review=True)
        write_report(result, f"Evaluation of {folder}", folder / "report.html", folder / IMAGE_TABLE)
        self._evaluated = result.scores.metrics

    def _config_for_slot(self) -> Config:
        config, slot = self._asked, self._job.slot
        workers = plan_workers(slot.device, slot.on_machine) if config.data.workers is None else config.data.workers
        data = replace(config.data, workers=workers, cache_dir=config.data.cache_dir or self._job.cache)
        return replace(config, data=data, experiment=replace(config.experiment, device=slot.device))

    def _save_portable_config(self) -> str:
        """Rewrites config.gin without the slot's settings, so that it works alone and on other hardware."""
        if not self._folder.config.exists():
            return ""
        asked, lines = settings_of(self._asked), self._folder.config.read_text(encoding="utf-8").split("\n")
        restored = {name: f"{name} = {asked[name]!r}" for name in _SLOT_SETTINGS}
        text = "\n".join(restored.get(line.partition(" = ")[0], line) for line in lines)
        write_text(self._folder.config, text)
        return text

    def _report(self, entry: Entry) -> None:
        if not self._epochs:
            description = read_checkpoint(self._folder.best)
            if _contents(description["digests"]) != _contents(self._job.split.digests):
                raise _OtherDataError
            self._epochs = description["settings"]["Trainer.epochs"]
        best = self._folder.read_metrics()["best"][metric_name(self._asked.trainer.monitor)]
        with suppress(EOFError, OSError):  # the sweep is stopping
            self._link.send(Validation(int(entry["epoch"]), self._epochs, best))
            seconds = _ANSWER_SECONDS
            while self._link.poll(seconds):
                seconds = 0
                if self._link.recv():
                    self._pruned_after = int(entry["epoch"])
                    logger.info("The sweep prunes this trial, which is behind the median.")
                    signal.raise_signal(signal.SIGTERM)  # the trainer then saves, so the run can be continued
