"""What every format must do. A new reader adds a writer to WRITERS."""

import pickle
import shutil
import unicodedata

import pytest

from tests import dataset_writers as w
from unet.errors import InputError

WRITERS = {
    "coco": w.write_coco,
    "voc": w.write_voc,
    "yolo": w.write_yolo,
    "labelme": w.write_labelme,
    "funsd": w.write_funsd,
    "cvat": w.write_cvat,
    "label-studio": w.write_label_studio,
    "panoptic": w.write_panoptic,
    "pairs": w.write_pairs,
}
OF_BOXES = pytest.mark.parametrize("format_name", [name for name in WRITERS if name not in ("panoptic", "pairs")])
NAMES = ["a 1", "b.2", "ünï"]


@pytest.fixture(params=WRITERS)
def format_name(request):
    return request.param


@pytest.fixture
def writer(format_name, monkeypatch):
    def load_pairs(path, splits=None, load=w.load, **settings):
        start = "" if (path / "images").exists() else "{folder}/"
        return load(path, splits, pairs=(start + "images/{name}.png", start + "drawn/{class}/{name}-*.png"), **settings)

    if format_name == "pairs":
        monkeypatch.setattr(w, "load", load_pairs)
    return WRITERS[format_name]


def assert_the_usual_boxes(dataset):
    assert dataset.box_classes == w.CLASSES
    assert [w.named_boxes(dataset, record) for record in w.records(dataset)] == [w.BOXES] * len(NAMES)


@OF_BOXES
def test_gives_the_boxes_and_no_masks(tmp_path, format_name, writer):
    writer(tmp_path, NAMES)
    dataset = w.load(tmp_path)
    assert_the_usual_boxes(dataset)
    assert (dataset.format, dataset.mask_classes, dataset.problems) == (format_name, (), [])
    assert {(each.height, each.width, each.channels, each.bits) for each in w.records(dataset)} == {(24, 40, 3, 8)}


def test_reads_files_as_windows_and_macos_leave_them(tmp_path, writer):
    writer(tmp_path, NAMES)
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        if file.suffix != ".png":
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
        w.write(file.with_name(f"._{file.name}"), "litter")
        w.write(tmp_path / "__MACOSX" / file.name, "litter")
        file.rename(file.with_name(unicodedata.normalize("NFD", file.stem) + file.suffix.upper()))
    w.write(tmp_path / ".DS_Store", "litter")
    w.write(tmp_path / "README.txt", "Exported on a Monday")
    assert_the_usual_boxes(w.load(tmp_path))


def test_ids_and_digests_survive_a_move(tmp_path, writer):
    writer(tmp_path / "here", NAMES)
    before = w.load(tmp_path / "here")
    after = w.load(shutil.move(tmp_path / "here", tmp_path / "over" / "there"))
    assert w.stems(before) == w.stems(after)
    assert [(each.id, each.digest) for each in w.records(before)] == [
        (each.id, each.digest) for each in w.records(after)
    ]


@OF_BOXES
def test_masks_beside_the_labels_have_their_own_classes(tmp_path, writer):
    writer(tmp_path, NAMES)
    w.write_image(tmp_path / "masks" / "a 1.png", w.stripes(0, 2))
    w.write(tmp_path / "masks" / "classes.txt", "background\nsky\nroad")
    dataset = w.load(tmp_path)
    assert_the_usual_boxes(dataset)
    first, second, _ = pickle.loads(pickle.dumps(w.records(dataset)))
    assert dataset.mask_classes == ("background", "sky", "road")
    assert (w.mask_of(first) == w.stripes(0, 2)).all()
    assert first.mask_pixels.tolist() == [720, 0, 240]
    assert second.mask is None


def test_classes_are_merged_or_dropped(tmp_path, writer):
    writer(tmp_path, NAMES)
    kept = ["other", "dög"] if writer is w.write_funsd else ["dög"]  # text stays, as context
    for class_map, names in (({"cat": "pet", "dög": "pet"}, ["pet", "pet"]), ({"cat": None}, kept)):
        dataset = w.load(tmp_path, class_map=class_map)
        assert dataset.box_classes == tuple(dict.fromkeys(names))
        assert [name for name, _ in w.named_boxes(dataset, w.records(dataset)[0])] == names


def test_training_takes_nothing_from_the_test_split(tmp_path, writer):
    writer(tmp_path / "training_data", NAMES)
    for file in writer(tmp_path / "testset", NAMES[:2]):
        file.write_text("damaged")
    training = w.load(tmp_path, ("train", "valid"))
    writer(tmp_path / "testset", NAMES[:2])
    assert w.stems(w.load(tmp_path)) == {**w.stems(training), "test": NAMES[:2]}
    assert w.stems(w.load(tmp_path, ("test",))) == {"test": NAMES[:2]}
    assert w.stems(w.load(tmp_path, ("valid",))) == {"valid": w.stems(training)["valid"]}


def test_a_name_that_may_not_mean_a_split_is_asked_about(tmp_path, writer):
    writer(tmp_path / "beakers", "abc")
    writer(tmp_path / "test_tubes", "de")
    for splits in (None, ("train", "valid")):
        with pytest.raises(InputError, match=r"test_tubes: .* Data\.split_names = .* \{'test_tubes': None\}"):
            w.load(tmp_path, splits)
    plain = w.load(tmp_path, ("train", "valid"), split_names={"test_tubes": None})
    assert [record.image.stem for record in w.records(plain)] == list("abcde")
    assert w.stems(w.load(tmp_path, split_names={"test_tubes": "test"}))["test"] == ["d", "e"]


def test_lists_all_bad_images_at_once_or_skips_them(tmp_path, writer):
    writer(tmp_path / "train", ["good1", "good2", "gone", "broken"])
    writer(tmp_path / "val", ["gone"])  # another split's image of that name is no substitute
    next((tmp_path / "train").rglob("gone.png")).unlink()
    broken = next(tmp_path.rglob("broken.png"))
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(InputError, match=r"(?s)2 faults.*gone.*broken\.png.*Data\.skip_bad_samples"):
        w.load(tmp_path)
    dataset = w.load(tmp_path, skip_bad_samples=True)
    assert w.stems(dataset) == {"train": ["good1", "good2"], "valid": ["gone"]}
    assert w.notes(dataset).count("Skipped") == 2


def test_names_a_damaged_label_file(tmp_path, writer):
    file = writer(tmp_path, NAMES)[0]
    file.write_bytes(file.read_bytes()[:12])
    with pytest.raises(InputError, match=file.name):
        w.load(tmp_path)


def test_an_image_without_a_label_file(tmp_path, format_name, writer):
    writer(tmp_path, NAMES)
    w.write_image(next(tmp_path.rglob("b.2.png")).with_name("zero.png"))
    if format_name in ("coco", "yolo", "cvat", "label-studio", "panoptic"):
        assert [len(each.boxes) for each in w.records(w.load(tmp_path))].count(0) == (format_name == "yolo")
        return
    with pytest.raises(InputError, match=r"zero\.png.*Data\.missing_labels"):
        w.load(tmp_path)
    assert sorted(len(each.boxes) for each in w.records(w.load(tmp_path, missing_labels="empty"))) == [0, 2, 2, 2]
    assert_the_usual_boxes(w.load(tmp_path, missing_labels="unlabelled"))
