import hashlib
from itertools import pairwise, zip_longest

import pytest

from unet.data.duplicates import Duplicates
from unet.data.splits import Member, grouping, hold_out, position
from unet.errors import InputError


def held(names, fraction=0.2, seed=0, classes=(), near=()):
    """`classes` are those of the first images."""
    members = [Member(name, name, frozenset(own)) for name, own in zip_longest(names, classes, fillvalue=())]
    return {names[i] for i in hold_out(members, Duplicates(list(range(len(names))), near), fraction, seed)}


def numbered(count):
    return [f"images/scan_{number:03}" for number in range(count)]


def unrelated(count):
    return [hashlib.sha256(bytes([number])).hexdigest() for number in range(count)]


@pytest.mark.parametrize("seed", range(10))
def test_the_share_is_close_on_a_small_set(seed):
    assert 9 <= len(held(numbered(50), seed=seed)) <= 11
    assert 25 <= len(held(unrelated(200), seed=seed)) <= 55


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("names", "start"), [(numbered(200), 8), (unrelated(200), 25)])
def test_added_images_move_no_old_one(names, start, seed):
    final = held(names, seed=seed)
    for count in range(start, 200, 13):
        assert held(names[:count], seed=seed) == final & set(names[:count])


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_each_side_gets_an_image(fraction, count):
    assert 0 < len(held(unrelated(count), fraction)) < count


def test_only_a_side_that_is_empty_or_starved_moves_an_image():
    names = unrelated(12)
    for seed in range(100):
        by_name = {name for name in names if position(name, seed) < 0.2}
        chosen = held(names, seed=seed)
        assert chosen == by_name if 1 <= len(by_name) <= 6 else len(chosen) in (1, 6)
        assert len(held(names[:3], seed=seed)) == 1


def test_the_seed_changes_the_split():
    assert held(numbered(50), seed=1) != held(numbered(50), seed=2)


def test_copies_and_groups_chain_together():
    pictures = [(i + 1) // 2 if i % 4 in (1, 2) else 100 + i for i in range(80)]
    chosen = hold_out([Member(f"p{i}", i // 2) for i in range(80)], Duplicates(pictures, []), 0.3, 0)
    assert chosen
    assert chosen == {index // 4 * 4 + offset for index in chosen for offset in range(4)}


@pytest.mark.parametrize("seed", range(20))
def test_training_gets_every_class_and_validation_each_that_can_be_spared(seed):
    names = numbered(30)
    chosen = held(names, seed=seed, classes=[{0}, {1}, {1}, {2}, {2, 3}])
    assert [len(chosen & set(names[part])) for part in (slice(1), slice(1, 3), slice(3, 4), slice(4, 5))] == [
        0,
        1,
        1,
        0,
    ]
    assert len(held(names[:5], seed=seed, classes=[{0}, {0}]) & set(names[:2])) == 1
    assert held(names[:2], seed=seed, classes=[{0}]) == {names[1]}


@pytest.mark.parametrize("seed", range(10))
def test_groups_of_unequal_sizes_still_give_a_useful_share(seed):
    near = [pair for start, end in ((0, 45), (45, 70), (70, 90)) for pair in pairwise(range(start, end))]
    assert 10 <= len(held(unrelated(100), seed=seed, near=near)) <= 30
    assert 1 <= len(held(unrelated(100), seed=seed, near=list(pairwise(range(100))))) <= 50


def test_groups():
    assert grouping("folder")("a/b/c.png") == "a/b"
    assert grouping(r"(.*)_page\d+")("x/inv7_page2.png") == "inv7"
    assert grouping(None)(f"train/a_jpg.rf.{'0f' * 16}.jpg") == "train/a_jpg"
    with pytest.raises(InputError, match=r"does not match the image cover\.png"):
        grouping(r"(.*)_page\d+")("cover.png")
