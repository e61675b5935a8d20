import json
import socket
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.distributed import run as torchrun

from tests.builders import tiny_params
from tests.forked import forked, needs_fork
from unet.cli import main
from unet.data.demo import write_demo


@needs_fork
def test_two_ranks_agree_on_everything(tmp_path, quick_runs, quick_halves):
    write_demo(tmp_path / "data", count=7)
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = [str(server.getsockname()[1]) for server in (first, second)]
    params = tiny_params("Trainer.epochs = 4", "Data.valid_fraction = 0.43", "Precision.opt_level = 'O1'")
    script = [Path(__file__).with_name("faulty_rank.py"), tmp_path / "data", tmp_path]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={ports[0]}"]
    command = [torchrun.__file__, *options, "--run-path", "--start-method=fork", *script, *params]
    log, variables = tmp_path / "log", {"SECOND_PORT": ports[1], "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    with forked(*command, "Precision.dtype = 'bfloat16'", log=log, **variables) as process:
        process.join(200)
    assert process.exitcode == 0, log.read_text()
    assert log.read_text().count("Epoch 4/4") == 1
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
