import gc
import logging
import os
import sys

import pytest

# The tests run two at a time, and many start processes of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["OPENCV_FOR_THREADS_NUM"] = "1"  # a forked process would wait for the threads of OpenCV's pool
# Tests import these libraries themselves.
os.environ |= dict.fromkeys(("HF_HUB_OFFLINE", "NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY"), "1")
# Or each process that a test starts compiles the package again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import torch  # noqa: E402

from unet.data.demo import write_demo  # noqa: E402
from unet.process import reuse_freed_memory  # noqa: E402

if not torch.cuda.device_count():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


@pytest.fixture(scope="session", autouse=True)
def quick_process():
    reuse_freed_memory()
    gc.freeze()  # or each full collection walks all that has been imported
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power
        yield
    gc.unfreeze()


@pytest.fixture(scope="module", autouse=True)
def few_objects_to_collect():
    """Modules import more libraries, and fill their caches."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def invoices(tmp_path_factory):
    """Five generated pages. Read only."""
    folder = tmp_path_factory.mktemp("data") / "invoices"
    write_demo(folder, count=5)
    return folder


@pytest.fixture(scope="module")
def narrow_model():
    """For tests of what surrounds the model. It holds in this process and its forks, until the module ends."""
    from unet.model import decoder
    from unet.tasks import links
    from unet.tasks.classifier.head import BoxClassifier
    from unet.tasks.classifier.text_embedding import TextEmbedding
    from unet.tasks.finder.head import BoxFinder
    from unet.tasks.instances.head import InstanceHead

    last_defaults = {decoder.Context: 16, BoxClassifier: 32, TextEmbedding: 8, BoxFinder: 16, InstanceHead: 8}
    with pytest.MonkeyPatch.context() as patch:
        for part, width in last_defaults.items():
            patch.setattr(part.__init__, "__defaults__", (*part.__init__.__defaults__[:-1], width))
        patch.setattr(links, "WIDTH", last_defaults[BoxClassifier])
        for stride in decoder.WIDTHS:
            patch.setitem(decoder.WIDTHS, stride, 16)
        yield


@pytest.fixture(scope="module")
def no_pictures():
    """Runs draw nothing for TensorBoard."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unet.reporting.board.Board.pictures", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def quick_runs(narrow_model, no_pictures):
    """For tests that train."""


@pytest.fixture(scope="module")
def forked_trials():
    """A sweep's trials are forks of this process, where its own server would import torch again. Says if they are."""
    from tests.forked import CAN_FORK

    with pytest.MonkeyPatch.context() as patch:
        if CAN_FORK:
            patch.setattr("unet.sweep.search.start_server", lambda: "fork")
        yield CAN_FORK


@pytest.fixture(scope="module")
def quick_sweeps(forked_trials, request):
    """Only forks have the narrow model."""
    if forked_trials:
        request.getfixturevalue("quick_runs")


@pytest.fixture
def log(caplog):
    """The product's log, which does not reach the root logger while a command runs."""
    logger = logging.getLogger("unet")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
