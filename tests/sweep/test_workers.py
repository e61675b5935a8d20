"""The command as a process: stopped, killed, resumed, and sharing a study."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import unet
from tests.builders import CLASSIFIER_ONLY, as_options, tiny_params
from tests.forked import forked, needs_fork, wait_for
from tests.sweep_parts import FATEFUL, read_rows
from unet.errors import InputError
from unet.sweep.search import run_sweep
from unet.sweep.trial_records import STORAGE_VARIABLE

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.usefixtures("forked_trials", "no_pictures"),
]


def dawdling_grid(fates, gate, *params):
    gate.touch()
    grid = ["Sweep.sampler = 'grid'", "Sweep.trials_per_device = 1", f"Sweep.space = {{'fateful_loss.fate': {fates}}}"]
    return tiny_params(*FATEFUL, f"fateful_loss.gate = '{gate}'", *grid, *params)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.05)


def family(pid):
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
    ]
    return [pid, *(member for child in children for member in family(child))]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def stop_in_a_trial(process, gate, send, number):
    gate.write_text("")
    wait_until(gate.read_text, process)
    members = family(process.pid)
    assert len(members) >= 4  # the sweep, its server, the trial and a loader worker
    send(process.pid, number)
    output = process.communicate(timeout=120)[0]
    wait_until(lambda: not any(map(alive, members)))
    return output


def test_a_stopped_and_a_killed_sweep_leave_no_process_and_resume(start_sweep, tmp_path):
    folder, gate = tmp_path / "sweep", tmp_path / "gate"
    params = dawdling_grid(["none", "dawdle", "last"], gate, "Data.workers = 1", "Trainer.epochs = 4")
    params += ["Trainer.validate_every = 4", *CLASSIFIER_ONLY]
    stopped = start_sweep(folder, params)
    output = stop_in_a_trial(stopped, gate, os.killpg, signal.SIGINT)
    assert stopped.returncode == 130 and "--resume" in output and "Traceback" not in output
    assert [row["state"] for row in read_rows(folder)] == ["complete", "interrupted"]
    first_log = (folder / "trials/0000/train.log").read_text()

    stop_in_a_trial(start_sweep(folder, [], "--resume"), gate, os.kill, signal.SIGKILL)

    # As if the kill had also come between trial 0's end and its entry in the study.
    journal = (folder / "study.journal").read_text().splitlines(keepends=True)
    kept = [line for line in journal if '"outcome"' not in line and '"state":1' not in line]
    assert len(kept) == len(journal) - 2
    (folder / "study.journal").write_text("".join(kept))
    gate.unlink()
    assert run_sweep(run_dir=folder, resume=True).error is None
    rows = read_rows(folder)
    assert [(row["fateful_loss.fate"], row["state"]) for row in rows] == [
        (f, "complete") for f in ("none", "dawdle", "last")
    ]
    assert (folder / "trials/0000/train.log").read_text() == first_log
    assert "Resuming after step" in (folder / "trials/0001/train.log").read_text()
    assert rows[1]["valid_loss"] == rows[0]["valid_loss"]  # the interruptions changed nothing


@needs_fork
def test_two_workers_share_a_study_in_postgresql(postgres, invoices, tmp_path, log):
    here, there, gate, its_log = (tmp_path / name for name in ("here", "there", "gate", "log"))
    params = dawdling_grid(["none", "wait", "last"], gate, "Trainer.epochs = 1", "Sweep.study = 'two'")
    params += CLASSIFIER_ONLY

    def let_go_once_waited_for(record):
        if "Waiting for other workers" in record.getMessage():
            gate.unlink(missing_ok=True)
        return True

    command = [Path(unet.__file__).with_name("__main__.py"), "sweep", "--data", invoices, "--run-dir", there]
    with ExitStack() as stack:
        other = stack.enter_context(forked(*command, *as_options(params), log=its_log, **{STORAGE_VARIABLE: postgres}))
        wait_for(gate.read_text, other, its_log)
        log.handler.addFilter(let_go_once_waited_for)
        stack.callback(log.handler.removeFilter, let_go_once_waited_for)
        log.set_level("INFO", "unet")
        result = run_sweep([], [*params, f"Sweep.storage = {postgres!r}"], [invoices], here)
        other.join(120)
    output = its_log.read_text()
    assert result.error is None and other.exitcode == 0, output
    assert [Path(trial.owner.folder).name for trial in result.trials] == ["there", "there", "here"]
    assert read_rows(here) == read_rows(there)
    assert [row["state"] for row in read_rows(here)] == ["complete"] * 3
    assert (here / "best.gin").read_text() == (there / "best.gin").read_text()

    assert "sesame" not in output + log.text
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]
    with pytest.raises(InputError, match="URL is never saved"):
        run_sweep(run_dir=here, resume=True)
