"""The lines that open and close a run's log."""

import logging

from unet.data.dataset import describe_splits
from unet.logs import shell_path
from unet.reporting.environment import environment_report
from unet.training.guard import Guard
from unet.training.history import History
from unet.training.progress import format_metrics
from unet.training.run_folder import RunFolder
from unet.training.trainer import TrainingResult
from unet.workflows.run_builder import RunParts

logger = logging.getLogger(__name__)

_FOUNDATION = (
    "Frozen features: {}. They need fewer labels, but predicting on a CPU takes two to three times as long as with "
    "UNet.foundation = False."
)


def log_plan(run: RunParts, guard: Guard, history: History) -> None:
    config, spec, step, criterion = run.config, run.spec, guard.step, guard.parts.criterion
    pretrained, optimizer, ranks = config.unet.pretrained, config.optimizer, guard.parts.ranks
    origin = config.experiment.init_from or ("pretrained weights" if pretrained is True else pretrained or "scratch")
    lines = [
        *environment_report(),
        f"Data: {config.data.path or 'the generated demo'}",
        *describe_splits(run.dataset),
        *criterion.describe(),
        *run.plan.describe(),
        f"Model: {spec.encoder} from {origin}, output stride {spec.output_stride}, "
        f"heads: {', '.join(task.title for task in guard.parts.model.tasks)}"
        + (f", text encoder {config.unet.text_encoder}" if spec.text_encoder_width else ""),
        *([_FOUNDATION.format(spec.foundation)] if spec.foundation else []),
        f"Optimizer: {'your own' if optimizer.factory else optimizer.name}, learning rate {optimizer.learning_rate:g}, "
        f"encoder {optimizer.encoder_learning_rate or optimizer.learning_rate:g}, "
        f"weight decay {optimizer.weight_decay:g}, {optimizer.schedule} decay",
        run.schedule.describe(),
        f"Device: {step.device}" + (f" x {ranks.size} processes" if ranks.joined else "") + f", {run.workers} "
        f"loader workers, {'CUDA graph' if step.graphed else 'eager step'}{', compiled' if step.compiled else ''}",
    ]
    for line in lines:
        logger.info("%s", line)
    for problem in run.dataset.problems:  # the console had them before the log file was open
        logger.warning("%s: %s", problem.file, problem.message, extra={"file_only": True})
    if spec.reads_text and spec.text_unit == "entities":
        logger.info(
            "This model learns from whole boxes with their text. For the fields of new scans, predict with %s. "
            "Training with Data.ocr = 'auto' suits scans better.",
            "--ocr auto" if "found_boxes" in guard.parts.model.output_axes else "--boxes",
        )
    if history.step:
        logger.info("Resuming after step %d.", history.step)


def log_outcome(result: TrainingResult, folder: RunFolder) -> None:
    best = result.metrics["best"]
    earlier = f" of round {best['round']}, which no later round beat" if "round" in best else ""
    logger.info("Best model, from epoch %d%s: %s", best["epoch"], earlier, format_metrics(best))
    if skipped := result.metrics["skipped_steps"]:
        logger.info("Skipped for non-finite values: %d of %d steps.", skipped, result.metrics["steps"])
    if recoveries := result.metrics["recoveries"]:
        logger.info("Recoveries: %d; metrics.json describes them.", len(recoveries))
    logger.info("Files: %s (best.pt, last.pt, config.gin, metrics.json, train.log)", folder.path)
    logger.info("See the run with: tensorboard --logdir %s", shell_path(folder.tensorboard))
