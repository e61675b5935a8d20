import math

import pytest

from unet.sweep.slots import plan_slots


@pytest.mark.parametrize(
    ("devices", "per_device", "trials", "cores", "expected", "share"),
    [
        ({"cuda:0": 79}, None, math.inf, 16, ["cuda:0"] * 4, 4),
        ({"cuda:0": 79}, None, 2, 16, ["cuda:0"] * 2, 8),
        ({"cuda:0": 79}, None, 12, 4, ["cuda:0"], 4),
        ({"cuda:0": 79}, 6, 12, 4, ["cuda:0"] * 6, 1),
        ({"cuda:0": 24, "cuda:1": 8}, None, 12, 32, ["cuda:0", "cuda:1", "cuda:0"], 10),
        ({"mps:0": 0}, None, 12, 12, ["mps:0"], 12),
        ({"cpu": 0}, None, 12, 2, ["cpu"], 2),
        ({"cpu": 0}, None, 12, 8, ["cpu"] * 2, 4),
    ],
)
def test_slots_follow_memory_and_cores(devices, per_device, trials, cores, expected, share):
    slots = plan_slots(devices, per_device, trials, cores)
    assert [slot.device for slot in slots] == expected
    assert {slot.cores for slot in slots} == {share}
