import os
import threading
from itertools import count

import pytest

from tests.forked import needs_fork
from unet.parallel import map_ahead

WORKERS = [0, pytest.param(2, marks=needs_fork)]


def square_below_500(number):
    if number >= 500:
        raise ValueError(number)
    return number**2


@pytest.mark.parametrize("processes", WORKERS)
def test_results_keep_their_order_and_few_items_are_drawn_ahead(processes):
    drawn = []
    items = (drawn.append(number) or number for number in range(499))
    for number, result in enumerate(map_ahead(square_below_500, items, 64, processes)):
        assert result == number**2 and len(drawn) <= number + 64 + 16
    assert number == 498


def test_an_error_of_the_items_comes_after_all_the_results_before_it():
    results = []
    with pytest.raises(ValueError, match=r"^500$"):
        for result in map_ahead(str, map(square_below_500, count()), 64):
            results.append(result)
    assert len(results) == 500


def test_heavy_items_are_drawn_less_far_ahead():
    drawn, go = [], threading.Event()
    items = (drawn.append(number) or number for number in range(99))
    threading.Timer(0.05, go.set).start()
    next(map_ahead(lambda _: go.wait(), items, 64, weigh=lambda _: 32))
    assert len(drawn) <= 2


@pytest.mark.parametrize("processes", WORKERS)
def test_the_first_error_is_raised_and_no_worker_outlives_it(processes):
    workers = set()
    with pytest.raises(ValueError, match=r"^500$"):
        for worker, _ in map_ahead(lambda number: (os.getpid(), square_below_500(number)), count(), 64, processes):
            workers.add(worker)
    assert (os.getpid() in workers) == (not processes)
    for worker in workers - {os.getpid()}:
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)
