from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from tests.builders import random_batch, tiny_spec
from unet.inference.predictor import Predictor
from unet.loading.splicing import stack_bands
from unet.model.network import JointUNet
from unet.model.task import collator_for
from unet.structures.boxes import Boxes
from unet.structures.grid import Grid
from unet.structures.links import CHOICE, FIELD, KEYS, NONE, POSSIBLE, RIVALS, ROW, Links, Pair
from unet.structures.prediction import Prediction, ScoredBoxes
from unet.structures.preprocessing import Preprocessing
from unet.structures.records import Sample, TrueFields, Truth
from unet.structures.tiles import Tile
from unet.tasks import TASKS
from unet.tasks.classifier.partial_labels import likely_classes
from unet.tasks.links import head
from unet.tasks.links.grouping import Edges, cluster, cohesion
from unet.tasks.links.head import KINDS, PARTNERS, nearest_boxes
from unet.tasks.links.loss import link_targets, true_links
from unet.tasks.links.merging import LinkMerger
from unet.tasks.links.metrics import LinkMetric

CLASSES = ("other", "question", "answer")
HEADS = ("classifier", "links")


def words(labels, **extras):
    corners = [(10 * index, 0, 10 * index + 8, 8) for index in range(len(labels))]
    return Boxes.of(corners, labels, **{name: np.array(values) for name, values in extras.items()})


def keyed(*keys):
    return [[key, NONE, NONE, NONE] for key in keys]


def scored(probabilities):
    probabilities = np.array(probabilities, np.float32)
    return ScoredBoxes(words(probabilities.argmax(1)), probabilities.max(1), probabilities)


def dense(matrix):
    return Edges(len(matrix), *np.indices(matrix.shape).reshape(2, -1), matrix.ravel())


def test_only_known_links_are_taught():
    # Two words of a question, its answer in a row, a word of no field, and a word that nobody knows about.
    labels = {FIELD: [1, 1, 2, NONE, 0], ROW: [NONE, NONE, 1, NONE, 0], KEYS: [*keyed(NONE, NONE, 1, NONE), [0] * 4]}
    targets = torch.from_numpy(link_targets(words([1, 1, 2, 0, 0], **labels))["links"])[None]
    truth, weights = true_links(targets, torch.tensor([0, 1, 2, 3, 4, -1]).expand(1, 5, 6))
    taught = np.where(weights[0] > 0, truth[0].numpy(), 9).transpose(2, 0, 1)[:, [0, 2, 3, 4]].tolist()
    unknown = [9] * 6
    assert taught[0] == [[1, 1, 0, 0, 9, 9], [0, 0, 1, 0, 9, 9], [0, 0, 0, 9, 9, 9], unknown]
    assert taught[1] == [[0, 0, 0, 0, 9, 9], [1, 1, 0, 0, 9, 9], unknown, unknown]
    assert taught[2] == [[0, 0, 0, 0, 9, 9], [0, 0, 1, 0, 9, 9], [0, 0, 0, 0, 9, 9], unknown]


def test_spliced_pages_share_no_field():
    page = Sample(
        "a", np.zeros((8, 32, 3), np.uint8), boxes=words([1, 2, 0], field=[1, 2, NONE], keys=keyed(-1, 1, -1))
    )
    extras = stack_bands(page, page, 0).boxes.extras
    assert extras[FIELD].tolist() == [1, 2, NONE, 3, 4, NONE]
    assert extras[KEYS][:, 0].tolist() == [NONE, 1, NONE, NONE, 3, NONE]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(0, 2**16))
def test_with_every_pair_known_the_groups_are_scipys(count, seed):
    matrix = np.random.default_rng(seed).random((count, count))
    expected = fcluster(linkage(squareform(1 - (matrix + matrix.T) / 2, checks=False), "average"), 0.5, "distance")
    found = cluster(dense(matrix))
    assert np.array_equal(found[:, None] == found, expected[:, None] == expected)


def test_a_field_longer_than_the_reach_of_its_words_stays_whole():
    chain = np.arange(299)
    groups = cluster(Edges(302, chain, chain + 1, np.where(chain == 249, 0.01, 0.99)))
    assert sorted(np.bincount(groups)) == [1, 1, 50, 250]


def test_a_groups_confidence_counts_its_loosest_member_and_closest_outsider():
    matrix = np.array([[1, 0.8, 0.4], [0.8, 1, 0.0], [0.4, 0.0, 1]])
    assert cohesion(dense(matrix), np.array([0, 0, 1])) == pytest.approx([0.8 * 0.8, 0.6])


def test_partners_do_not_depend_on_padding_or_blocks(monkeypatch):
    start = torch.rand(1, 150, 2, generator=torch.Generator().manual_seed(0)) * 500
    boxes, valid = torch.cat([start, start + 10], -1), torch.arange(150)[None] < 120
    expected = nearest_boxes(boxes[:, :120], valid[:, :120])
    monkeypatch.setattr(head, "_PAIRS_AT_ONCE", 1000)
    assert torch.equal(nearest_boxes(boxes, valid)[:, :120], expected)
    assert expected[0, :, 0].tolist() == list(range(120))
    assert (nearest_boxes(boxes[:, :5], valid[:, :5])[..., 5:] == -1).all()


def test_links_from_two_tiles_give_fields_pairs_and_rows():
    """Words 0 and 1 are a question, 2 and 3 two answers to it, and 4 is no field."""
    field = np.array([0, 0, 1, 2, 3])
    links = np.full((5, 5, 3), 0.1, np.float32)
    links[field[:, None] == field, 0] = links[2:, :2, 1] = links[2:, 2:, 2] = 0.9
    merger = LinkMerger(5, KINDS)
    for rows, owned in ([0, 1, 2], [True, True, False]), ([4, 3, 2, 1, 0], [True, True, True, False, False]):
        partners, probabilities = np.full((len(rows), PARTNERS), -1), np.zeros((len(rows), PARTNERS, 3))
        partners[:, : len(rows)], probabilities[:, : len(rows)] = range(len(rows)), links[np.ix_(rows, rows)]
        tile = Tile(None, 0, None, None, np.array(rows), np.array(owned))
        merger.add(tile, {"link_partners": partners, "link_probabilities": probabilities})
    classes = scored([[0, 1, 0], [0, 0.4, 0.6], [0, 0, 1], [0, 0, 1], [1, 0, 0]])
    prediction = merger.finish(Prediction((), CLASSES, given=classes))
    fields, rows = prediction.links.fields, prediction.links.rows
    assert np.array_equal(fields[:, None] == fields, field[:, None] == field)
    assert prediction.given.boxes.labels.tolist() == [1, 1, 2, 2, 0]
    assert prediction.given.scores[:2] == pytest.approx(0.7)
    assert {pair[:2] for pair in prediction.links.pairs} == {(fields[0], fields[2]), (fields[0], fields[3])}
    assert rows[fields].tolist() == [NONE, NONE, 0, 0, NONE]


def test_a_pair_is_right_only_with_both_of_its_fields_whole():
    labels = [1, 1, 2, 1, 2, 2]
    truth = Truth("a", boxes=words(labels, field=[1, 1, 2, 3, 4, 4], keys=keyed(NONE, NONE, 1, 9, 3, 3)))
    pairs = Pair(0, 1, 0.9), Pair(2, 3, 0.9), Pair(2, 4, 0.9)
    links = Links(np.array([0, 0, 1, 2, 3, 4]), np.ones(5, np.float32), pairs)
    metric = LinkMetric(CLASSES)
    metric.add(truth, Prediction((), CLASSES, given=scored(np.eye(3)[labels]), links=links))
    assert metric.scores().metrics == {"link_f1": 2 * 1 / (2 + 3)}
    assert metric.scores().per_class == {"link_f1": {"question → answer": 0.4}}


def test_a_pair_that_the_words_do_not_cover_is_missed():
    rectangles = words([1, 2] * 3, field=range(1, 7), keys=keyed(NONE, 1, NONE, 3, NONE, 5))
    fields, metric = TrueFields(rectangles, (1,) * 6, 0), LinkMetric(CLASSES)
    read = rectangles.select([0, 1, 2, 5])  # the second pair lacks its value, and the third its key
    links = Links(np.arange(4), np.ones(4, np.float32), (Pair(0, 1, 0.9),))
    metric.add(
        Truth("a", boxes=read, fields=fields),
        Prediction((), CLASSES, given=scored(np.eye(3)[read.labels]), links=links),
    )
    assert metric.scores().metrics == {"link_f1": 2 * 1 / (3 + 1)}
    metric.add(Truth("unread", boxes=read.select(np.arange(0)), fields=fields), Prediction((), CLASSES))
    assert metric.scores().per_class == {"link_f1": {"question → answer": 2 * 1 / (6 + 1)}}


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("count", [0, 1, 130])
def test_every_given_word_gets_a_field(tiled, count):
    shape = Preprocessing((64, 64), None if tiled else (64, 64))
    spec = tiny_spec(heads=HEADS, text_unit="words", preprocessing=shape)
    assert (len(Grid.over((150, 150), shape)) > 1) == tiled
    start = np.random.default_rng(0).random((count, 2)) * 140
    predictor = Predictor(JointUNet(spec, TASKS), 0.3, torch.device("cpu"))
    image, corners = np.zeros((150, 150, 3), np.uint8), np.hstack([start, start + 8])
    links = predictor.predict(image, corners, ["a"] * count, boxes_are="words").links
    assert links is None if not count else len(links.fields) == count == len(links.confidences)


def likely(boxes, probabilities):
    spec = tiny_spec(heads=HEADS, box_classes=CLASSES, partial_labels=True)
    batch = collator_for(spec, TASKS)([Sample("a", np.zeros((8, 8, 3), np.uint8), boxes=boxes)], (64, 64), 8)
    logits = torch.zeros(1, 8, 3)
    logits[0, : len(boxes)] = torch.tensor(probabilities).log()
    return likely_classes(logits, batch, 0)[0, : len(boxes)].numpy()


def test_a_box_is_taught_only_that_its_class_is_a_possible_one():
    boxes = words([0, 0], **{POSSIBLE: [[False, True, False], [False] * 3]})
    assert likely(boxes, [[0.1, 0.3, 0.6]] * 2) == pytest.approx(np.array([[0.4, 0.6, 0], [1, 0, 0]]))


@pytest.mark.parametrize(("before", "total"), [(3, 4), (5, 5)])
def test_the_places_of_a_value_share_it_by_their_odds(before, total):
    """The odds are 3 and 1. If a crop took other places away, that none is meant has odds of 1 too."""
    boxes = words([2, 2, 2, 1], **{FIELD: [7, 7, 4, 9], CHOICE: [5, 5, 5, 0], RIVALS: [before] * 3 + [1]})
    found = likely(boxes, [[0.2, 0.2, 0.6], [0.2, 0.2, 0.6], [0.3, 0.4, 0.3], [0.2, 0.2, 0.6]])
    expected = [[1 - odds / total, 0, odds / total] for odds in (3, 3, 1)]
    assert found == pytest.approx(np.array([*expected, [0, 1, 0]]))


def test_the_links_loss_reaches_the_classifiers_tokens():
    model, batch = JointUNet(tiny_spec(heads=HEADS), TASKS), random_batch()
    loss = TASKS[-1].build_loss(model.spec, None, None)
    loss(model(batch).heads["links"], batch).backward()
    assert model.heads.classifier.text.trigrams.weight.grad.abs().sum() > 0
    unlabelled = replace(batch, targets={"links": torch.zeros_like(batch.targets["links"])})
    assert loss(model(unlabelled).heads["links"], unlabelled) == loss.total(unlabelled) == 0
