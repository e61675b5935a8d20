"""What can be checked without a Docker engine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_the_image_has_the_python_that_we_develop_on():
    assert re.search(r"FROM python:([\d.]+)", DOCKERFILE)[1] == (ROOT / ".python-version").read_text().strip()


@pytest.mark.skipif(not shutil.which("useradd") or os.geteuid() != 0, reason="needs useradd, and root to run it")
@pytest.mark.parametrize("user_id", ["0", "1000"])
def test_the_user_can_have_any_id(tmp_path, user_id):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (tmp_path / "etc/group").write_text("root:x:0:\n")
    options = re.search(r"RUN useradd (.*) \\", DOCKERFILE)[1].replace('"$USER_ID"', user_id).split()
    subprocess.run(["useradd", "--prefix", tmp_path, *options], check=True)
    assert re.search(r"^unet:[^:]*:(\d+):", (tmp_path / "etc/passwd").read_text(), re.MULTILINE)[1] == user_id
