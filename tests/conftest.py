import logging
import os

import pytest

# The tests run two at a time, and many start processes of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tests import these libraries themselves.
os.environ |= dict.fromkeys(("HF_HUB_OFFLINE", "NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY"), "1")

from unet.data.demo import write_demo


@pytest.fixture(scope="session")
def invoices(tmp_path_factory):
    """Five generated pages. Read only."""
    folder = tmp_path_factory.mktemp("data") / "invoices"
    write_demo(folder, count=5)
    return folder


@pytest.fixture
def log(caplog):
    """The product's log, which does not reach the root logger while a command runs."""
    logger = logging.getLogger("unet")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
