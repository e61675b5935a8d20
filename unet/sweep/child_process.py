"""Child processes that start quickly and never outlive the sweep, however it ends.

On Linux they are forked from a server that has imported torch once and never touches CUDA.
"""

import atexit
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from multiprocessing import connection, resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from unet.sweep.trial_records import STORAGE_VARIABLE

_WORK_MODULE = "unet.sweep.trial_process"
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def start_server() -> str:
    """Starts the fork server, without waiting for its imports, and returns the start method."""
    if sys.platform != "linux":
        return "spawn"
    from multiprocessing import forkserver

    # Should an import ask whether there is a GPU, torch's usual answer would make CUDA unusable in every fork.
    os.environ.setdefault(_NVML_CHECK, "1")
    forkserver.set_forkserver_preload([_WORK_MODULE])
    resource_tracker.ensure_running()  # starting it would clear the mask
    # The server inherits the mask, so a signal to the whole group leaves it there to report on the trials.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
    atexit.unregister(_end_server)
    atexit.register(_end_server, forkserver._forkserver._forkserver_pid)  # type: ignore[attr-defined]
    return "forkserver"


def _end_server(pid: int) -> None:
    """Kills the fork server, which would linger to finish its imports or to unload torch."""
    with suppress(ChildProcessError):
        if os.waitpid(pid, os.WNOHANG) == (0, 0):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


class ChildProcess:
    """Runs `function(argument, link)` from the work module, which this process never imports."""

    def __init__(self, method: str, function: str, argument: object, output: Path | None = None) -> None:
        context: Any = multiprocessing.get_context(method)
        self._pipe, theirs = context.Pipe()
        stop_request, self._stop = context.Pipe(duplex=False)
        self._process = context.Process(target=_enter, args=(function, argument, theirs, stop_request, output))
        self._process.start()
        theirs.close()
        stop_request.close()

    @property
    def ended(self) -> bool:
        return self._process.exitcode is not None

    def cause_of_end(self) -> str:
        code = self._process.exitcode
        if code >= 0:
            return f"Its process exited with status {code}."
        hint = " The machine may have run out of memory." if code == -9 else ""
        return f"Its process was ended by signal {-code} ({signal.strsignal(-code)}).{hint}"

    def messages(self) -> Iterator[Any]:
        try:
            while not self._pipe.closed and self._pipe.poll():
                yield self._pipe.recv()
        except (EOFError, OSError):
            self._pipe.close()

    def answer(self, message: object) -> None:
        with suppress(OSError):
            self._pipe.send(message)

    def ask_to_stop(self) -> None:
        """Through a pipe, because `terminate` on Windows leaves a process no time to save."""
        with suppress(OSError):
            self._stop.send(None)
        self._pipe.close()  # it may be waiting for an answer

    def kill(self) -> None:
        """Kills the process and everything that it started. Also clears up after one that has ended."""
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._stop.close()

    @staticmethod
    def wait_for_any(children: Collection["ChildProcess"], seconds: float) -> None:
        pipes = [child._pipe for child in children if not child._pipe.closed]
        if children:
            connection.wait([*pipes, *(child._process.sentinel for child in children)], seconds)
        else:
            time.sleep(seconds)


def _enter(function: str, argument: object, link: Connection, stop_request: Connection, output: Path | None) -> None:
    gc.freeze()  # collecting the server's objects would copy their pages
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()  # its own group: the sweep alone hears Ctrl-C, and can end the group whole
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    threading.Thread(target=_obey_parent, args=(stop_request,), daemon=True).start()
    multiprocessing.set_start_method(None, force=True)  # or loader workers would inherit ours
    os.environ.pop(STORAGE_VARIABLE, None)
    os.environ.pop(_NVML_CHECK, None)  # that answer is yes even where the driver is too old
    if output:
        with output.open("ab") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
        faulthandler.enable(2)
    getattr(import_module(_WORK_MODULE), function)(argument, link)


def _obey_parent(stop_request: Connection) -> None:
    """Turns a request to stop into SIGTERM, and ends this process when the sweep has gone."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    with suppress(EOFError, OSError):
        if stop_request in connection.wait([stop_request, parent.sentinel]):
            stop_request.recv()
            signal.raise_signal(signal.SIGTERM)
    parent.join()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
