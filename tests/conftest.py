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
def narrow_decoder():
    """For tests of what surrounds the model. It holds in this process and its forks, until the module ends."""
    from unet.model import decoder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder.Context.__init__, "__defaults__", (32,))
        for stride, width in decoder.WIDTHS.items():
            patch.setitem(decoder.WIDTHS, stride, min(width, 32))
        yield


@pytest.fixture
def log(caplog):
    """The product's log, which does not reach the root logger while a command runs."""
    logger = logging.getLogger("unet")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
