"""A program that imports the package and uses a model keeps its own settings."""

import os
import subprocess
import sys

from tests.builders import write_checkpoint
from tests.inference_builders import random_model

PROGRAM = """
import ctypes, gc, os, sys
import numpy, PIL.Image, torch, torchvision, cv2

def state():
    cudnn, random = torch.backends.cudnn.benchmark, hash(tuple(torch.get_rng_state().tolist()))
    variables = dict(os.environ), gc.isenabled(), gc.get_freeze_count()
    return variables, PIL.Image.MAX_IMAGE_PIXELS, cudnn, random, torch.get_num_threads(), cv2.getNumThreads()

torch.backends.cudnn.benchmark = True
before, meanwhile = state(), []
import unet.process
unet.process.ctypes = None  # no way to malloc
sys.addaudithook(lambda event, arguments: event in ("socket.connect", "socket.getaddrinfo") and os._exit(3))
model = unet.load(sys.argv[1])
model.model.register_forward_hook(lambda *_: meanwhile.append(state()))
model.predict(numpy.zeros((40, 40, 3), numpy.uint8))
assert not {"albumentations", "babel", "matplotlib", "scipy", "tensorboard"} & sys.modules.keys()
unet.train
assert meanwhile == [before] == [state()]

from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
assert HF_HUB_DISABLE_TELEMETRY and "albumentations" in sys.modules
"""


def test_importing_and_predicting_change_nothing_and_call_nobody(tmp_path):
    quiet = ("NO_ALBUMENTATIONS_UPDATE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE")
    environment = {name: value for name, value in os.environ.items() if name not in quiet}
    run = write_checkpoint(tmp_path, random_model())
    subprocess.run([sys.executable, "-c", PROGRAM, run], env=environment, check=True)
