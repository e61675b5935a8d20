import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.builders import as_options
from unet.sweep.trial_records import STORAGE_VARIABLE


@pytest.fixture(autouse=True)
def no_storage_from_outside(monkeypatch):
    monkeypatch.delenv(STORAGE_VARIABLE, raising=False)


@pytest.fixture
def start_sweep(invoices):
    """Starts `unet sweep` as a terminal would: in a process group of its own."""
    started = []

    def start(folder, params, *options, **variables):
        command = [sys.executable, "-m", "unet", "sweep", "--data", invoices, "--run-dir", folder, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": os.environ | variables}
        root = Path(__file__).parents[2]
        started.append(subprocess.Popen([*command, *as_options(params)], cwd=root, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def postgres():
    """The URL of a server of our own on loopback. Its password holds 'sesame'."""
    pytest.importorskip("pg8000")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL's server programs are not installed")
    user, password = "nobody" if os.geteuid() == 0 else None, "open@sesame/1"  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *options):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *options]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "sweeper", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://sweeper:{quote(password, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
