import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from tests.builders import tiny_params
from unet.cli import main
from unet.data.demo import write_demo


def test_two_ranks_agree_on_everything(tmp_path):
    write_demo(tmp_path / "data", count=7)
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(server.getsockname()[1]) for server in (first, second)]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    params = tiny_params("Trainer.epochs = 4", "Data.valid_fraction = 0.43", "Precision.opt_level = 'O1'")
    script = [Path(__file__).with_name("faulty_rank.py"), tmp_path / "data", tmp_path]
    finished = subprocess.run(
        [*torchrun, f"--master-port={ports[0]}", *script, *params, "Precision.dtype = 'bfloat16'"],
        env=os.environ | {"SECOND_PORT": ports[1], "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stderr.count("Epoch 4/4") == 1
    torch.testing.assert_close(torch.load(tmp_path / "0.pt"), torch.load(tmp_path / "1.pt"), rtol=0, atol=0)

    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    split = json.loads((tmp_path / "run/split.json").read_text())
    for own, other in zip(*(rank["samples"] for rank in ranks), strict=True):
        assert sorted(name.partition(" + ")[0] for name in own + other) == sorted(split["train"])
    for rank in ranks:
        assert "SIGTERM after step 2" in rank["stopped"]
        assert [recovery["kind"] for recovery in rank["metrics"]["recoveries"]] == ["out_of_memory", "precision"]
        assert (rank["micro_batch"], rank["metrics"]["skipped_steps"]) == (1, 1)
        assert rank["metrics"]["history"] == ranks[0]["metrics"]["history"]

    # Three validation images over two ranks score as they do in one process.
    alone = json.loads(
        CliRunner().invoke(main, ["evaluate", str(tmp_path / "run"), "--json", "--device", "cpu"]).stdout
    )
    assert alone["images"] == 3
    for name in ("miou", "box_accuracy"):
        assert ranks[0]["metrics"]["best"][name] == pytest.approx(alone[name], abs=1e-4)
