from types import SimpleNamespace

import numpy as np
import pytest
import torch

from unet.documents.pages import Page
from unet.workflows import lane_plan


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, (21, True)),
        ({"cores": 6}, (6, True)),
        ({"count": 900}, (8, False)),
        ({"device": "cpu"}, (8, False)),
        ({"device": "cpu", "words": True}, (8, False)),
        ({"probabilities": True}, (8, False)),
        ({"side": 6000}, (8, True)),
        ({"side": 15000}, (8, False)),
        ({"words": True}, (9, True)),
        ({"start": "spawn"}, (9, True)),
    ],
)
def test_lanes_follow_the_cores_only_as_far_as_memory_allows(monkeypatch, tmp_path, change, expected):
    case = {"cores": 64, "count": 10_000, "device": "cuda", "side": 512, "start": "fork"} | change
    monkeypatch.setattr(lane_plan, "usable_cpus", lambda: case["cores"])
    monkeypatch.setattr(lane_plan, "worker_context", lambda: SimpleNamespace(get_start_method=lambda: case["start"]))
    page = Page(2, "a", tmp_path, decode=lambda: np.broadcast_to(0, (case["side"], case["side"], 3)))
    pages = [Page(1, "b", tmp_path, fault="damaged"), *[page] * case["count"]]
    pipeline = SimpleNamespace(device=torch.device(case["device"]), outlines_objects=False)
    assert lane_plan.plan_lanes(pipeline, pages, False, "words" in case, "probabilities" in case) == expected
