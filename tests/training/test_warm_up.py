import cv2
import pytest
import torch

from unet.devices import without_thread_pools
from unet.training.warm_up import _first_kernels


def test_the_warm_up_runs_to_its_end_although_a_run_would_hide_its_errors():
    before = torch.get_rng_state()
    _first_kernels(torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_host_program_gets_its_threads_back(monkeypatch):
    """Real pools would outlive the test, and hang the forks of others."""
    threads = {torch: 6, cv2: 4}
    for library, getter, setter in (
        (torch, "get_num_threads", "set_num_threads"),
        (cv2, "getNumThreads", "setNumThreads"),
    ):
        monkeypatch.setattr(library, getter, lambda library=library: threads[library])
        monkeypatch.setattr(library, setter, lambda count, library=library: threads.update({library: count}))
    with pytest.raises(KeyboardInterrupt), without_thread_pools():
        assert threads == {torch: 1, cv2: 0}
        raise KeyboardInterrupt
    assert threads == {torch: 6, cv2: 4}
