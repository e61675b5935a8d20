from itertools import count

import pytest

from unet.parallel import map_ahead


def square_below_500(number):
    if number >= 500:
        raise ValueError(number)
    return number**2


def test_results_keep_their_order_and_few_items_are_drawn_ahead():
    drawn = []
    items = (drawn.append(number) or number for number in range(499))
    for number, result in enumerate(map_ahead(square_below_500, items, 64)):
        assert result == number**2 and len(drawn) <= number + 64 + 16
    assert number == 498


def test_an_error_of_the_items_comes_after_all_the_results_before_it():
    results = []
    with pytest.raises(ValueError, match=r"^500$"):
        for result in map_ahead(str, map(square_below_500, count()), 64):
            results.append(result)
    assert len(results) == 500


def test_the_first_error_is_raised():
    with pytest.raises(ValueError, match=r"^500$"):
        list(map_ahead(square_below_500, count(), 64))
