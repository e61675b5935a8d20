import pytest
import torch
import torch.nn.functional as F


def _summed_in_float32(function):
    def layer(inputs, weight, bias=None, *options, **named):
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else inputs.dtype
        agree = torch.is_autocast_enabled("cpu") or weight.dtype == dtype
        if not (inputs.is_cpu and dtype.itemsize == 2 and agree):
            return function(inputs, weight, bias, *options, **named)
        rounded = [None if each is None else each.to(dtype).float() for each in (inputs, weight, bias)]
        with torch.autocast("cpu", enabled=False):
            return function(*rounded, *options, **named).to(dtype)

    return layer


@pytest.fixture
def quick_halves(monkeypatch):
    """Half precision as tensor cores do it: rounded inputs and results, and fp32 sums. A CPU's own is far slower.

    The test of `unet doctor` runs torch's own kernels at every level.
    """
    for name in ("conv2d", "linear"):
        monkeypatch.setattr(F, name, _summed_in_float32(getattr(F, name)))
