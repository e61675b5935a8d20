import numpy as np
import pytest
from PIL import Image

from tests import dataset_writers as w
from unet.errors import InputError

BLACK, RED, BLUE = (0, 0, 0), (200, 0, 0), (0, 0, 200)
ANIMALS = ("background", "cat", "big dog")
BINARY = ("background", "foreground")
LIST = "\n".join(ANIMALS)
CVAT = "# label:color_rgb:parts:actions\ncat:200,0,0::\nbackground:0,0,0::\nbig dog:0,0,200::"
COLOURS = w.stripes(BLACK, RED, BLUE)


def paletted(mask, *colours):
    image = Image.fromarray(mask)
    image.putpalette([value for colour in colours for value in colour] + [9] * 3 * (256 - len(colours)))
    return image


@pytest.mark.parametrize(
    ("mask", "class_file", "settings", "classes", "values"),
    [
        (w.stripes(0, 1, 2, 255), LIST, {}, ANIMALS, (0, 1, 2, 255)),
        (w.stripes(0, 1, 2), "cat\nbig dog", {"zero_class": "background"}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 1, 2), LIST, {"ignore_value": 0}, ANIMALS, (255, 1, 2)),
        (w.stripes(0, 1, 7), LIST, {"ignore_value": 7}, ANIMALS, (0, 1, 255)),
        (w.stripes(0, 255), None, {}, BINARY, (0, 1)),
        (w.stripes(0, 255) > 0, "crack", {}, ("background", "crack"), (0, 1)),
        (w.stripes(BLACK, (255, 255, 255)), "background\ncrack", {}, ("background", "crack"), (0, 1)),
        (w.stripes(0, 255), LIST, {"ignore_value": 255}, ANIMALS, (0, 255)),
        (w.stripes(0, 128, 255), None, {}, ("background", "class_128"), (0, 1, 255)),
        (w.stripes(0, 128, 255), None, {"ignore_value": -1}, ("background", "class_128", "class_255"), (0, 1, 2)),
        (w.stripes(0, 900, 40, dtype=np.uint16), None, {}, ("background", "class_40", "class_900"), (0, 2, 1)),
        (w.stripes(0, 100, 255), "Pixel Value, Class\n0, background\n100, cat\n255, big dog", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 10, 20), "0 background\n10 cat\n20 big dog", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 1, 2), "background\n1 euro\n2 euro", {}, ("background", "1 euro", "2 euro"), (0, 1, 2)),
        (paletted(w.stripes(0, 1, 2), BLACK, RED, BLUE), LIST, {}, ANIMALS, (0, 1, 2)),
        (COLOURS, CVAT, {}, ANIMALS, (0, 1, 2)),
        (COLOURS, "5:200,0,0::\nbackground:0,0,0::\n2,5 l:0,0,200:lid:", {}, ("background", "5", "2,5 l"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "Pixel Value, Class\n0, bg\n1, 20\n2, 10", {}, ("bg", "20", "10"), (0, 1, 2)),
        (COLOURS, "Legend\nnote,class,b,g,r\nok,cat,0.0,0,2E+02\nok,big dog,200,0,0", {}, ANIMALS, (0, 1, 2)),
        (COLOURS, 'cat,"(200, 0, 0)"\n"big dog","(0, 0, 200)"', {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 9, 4), "9,cat,200,0,0\n4,big dog,0,0,200", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 10, 20), "10,,cat,checked\n20,,big\xa0dog,checked", {}, ANIMALS, (0, 1, 2)),
        (COLOURS, "name;r;g;b\ncat;200;0;0\nbig dog;0;0;200", {}, ANIMALS, (0, 1, 2)),
        (COLOURS, "0 0 0\tbackground\n200 0 0\tcat\n0 0 200\tbig dog", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 1, 2), "id,name\n0,bg\n1,a:b\n2,a:c", {}, ("bg", "a:b", "a:c"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "0,bg\n1,a, b\n2,a,5", {}, ("bg", "a, b", "a,5"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "0: bg\n1: d=1\n2: d: 2", {}, ("bg", "d=1", "d: 2"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "0 bg\n1 a:b\n2 a,c", {}, ("bg", "a:b", "a,c"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "bg\ntype:1\ntype:2", {}, ("bg", "type:1", "type:2"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "# mine\nbg\n#1 pin\n# and\n#tag\nTotal: 3", {}, ("bg", "#1 pin", "#tag"), (0, 1, 2)),
        (w.stripes(0, 1, 2), "Classes\nbackground\n\ncat\n\nbig dog\n\n", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 1, 2), "id;name\n1;cat\n;\n2;big dog\nTotal;3", {}, ANIMALS, (0, 1, 2)),
        (w.stripes(0, 1, 2), "bg,0\ndate,1\ntotal,2", {}, ("bg", "date", "total"), (0, 1, 2)),
        (COLOURS, "b,g,r,name\n0,0,200,cat\n200,0,0,big dog", {}, ANIMALS, (0, 1, 2)),
        (COLOURS, "name,r,g,b\ncat,200,0,0\nbig dog,0,0,200\nTotal,400,0,200", {}, ANIMALS, (0, 1, 2)),
        (COLOURS, "a:b,200,0,0\na, c,0,0,200", {}, ("background", "a:b", "a, c"), (0, 1, 2)),
        (w.stripes(9, 127, 128), "crack", {"masks_hold": "foreground"}, ("background", "crack"), (0, 0, 1)),
        (w.stripes(0, 1), None, {"masks_hold": "foreground"}, BINARY, (0, 1)),
        (w.stripes(300, 40000, dtype=np.uint16), None, {"masks_hold": "foreground"}, BINARY, (0, 1)),
        (w.stripes(0, 1, 2), LIST, {"class_map": {"big dog": "cat"}}, ("background", "cat"), (0, 1, 1)),
        (w.stripes(0, 1, 2), LIST, {"class_map": {"cat": None}}, ("background", "big dog"), (0, 0, 1)),
        (w.stripes(0, 1), "void\na", {"class_map": {"void": "__ignore__"}}, ("background", "a"), (255, 1)),
        (paletted(w.stripes(2, 0, 1), RED, BLUE, BLACK), "cat,#c80000\nbig dog,#0000C8", {}, ANIMALS, (0, 1, 2)),
    ],
)  # fmt: skip
def test_values_become_classes(tmp_path, mask, class_file, settings, classes, values):
    w.write_masks(tmp_path, {"a": mask}, class_file)
    dataset = w.load(tmp_path, **settings)
    (record,) = w.records(dataset)
    expected = w.stripes(*values)
    assert (dataset.format, dataset.mask_classes, record.boxes) == ("masks", classes, None)
    assert (w.mask_of(record) == expected).all()
    assert record.mask_pixels.tolist() == [(expected == value).sum() for value in range(len(classes))]


@pytest.mark.parametrize(
    ("mask", "class_file", "message"),
    [
        (w.stripes(0, 1, 2), "cat\ndog", r"a\.png: holds 2.*Data\.zero_class"),
        (w.stripes(0, 255), LIST, r"Data\.ignore_value"),
        (COLOURS, "cat,200,0,0\ndog,0,,200", "the line 'dog,0,,200'"),
        (w.stripes(0, 2), "background\n\ncat\ndog", "blank line after 1"),
        (w.stripes(0, 1), "#classes\nbackground\ncat", "a comment or a name"),
        (w.stripes(0, 1, 2), "1,car,red\n2,car,blue", "a second class 'car'"),
        (COLOURS, None, r"\(200, 0, 0\).*Data\.class_file"),
        (COLOURS, "cat,200,0,0", r"a\.png: holds \(0, 0, 200\)"),
        (np.arange(960, dtype=np.uint8).reshape(24, 40), None, "soft edges"),
        (np.array([[0] * 17 + [3, 130, 251] + [255] * 20] * 24, np.uint8), None, r"soft edges.*Data\.ignore_value"),
        (np.zeros((12, 20), np.uint8), None, "is 20 x 12 pixels, but the size of its image is 40 x 24"),
        (w.stripes(0, 1), "\n".join(["background", *(f"c{n}" for n in range(255))]), "limit of 255"),
    ],
)
def test_doubtful_masks_are_refused(tmp_path, mask, class_file, message):
    w.write_masks(tmp_path, {"a": mask}, class_file)
    with pytest.raises(InputError, match=message):
        w.load(tmp_path)


def test_the_one_soft_mask_is_named_and_the_cure_works(tmp_path):
    masks = dict.fromkeys("abc", w.stripes(0, 255)) | {"soft": w.stripes(0, 255, 90)}
    w.write_masks(tmp_path, masks, "crack")
    with pytest.raises(InputError, match=r"in 1 file: \S*soft\.png.*Data\.masks_hold = 'foreground'"):
        w.load(tmp_path, skip_bad_samples=True)
    records = w.records(w.load(tmp_path, masks_hold="foreground"))
    assert [(w.mask_of(record) == w.stripes(0, 1)).all() for record in records] == [True] * 4


def test_the_keys_of_id2label_may_come_in_any_order(tmp_path):
    w.write_masks(tmp_path, {"a": w.stripes(0, 2, 10)})
    w.write(tmp_path / "id2label.json", {"10": "big dog", "2": "cat", "0": "background"})
    assert w.load(tmp_path).mask_classes == ANIMALS


def test_a_list_that_may_start_at_one_asks(tmp_path):
    w.write_masks(tmp_path, {"a": w.stripes(0, 1)})
    w.write(tmp_path / "class_names.txt", "cat\ndog\nhen")
    with pytest.raises(InputError, match=r"Data\.zero_class"):
        w.load(tmp_path)
    assert w.load(tmp_path, zero_class="cat").mask_classes == ("cat", "dog", "hen")


def test_the_list_of_box_classes_does_not_make_its_first_class_the_background(tmp_path):
    w.write_yolo(tmp_path, "a")
    w.write_image(tmp_path / "masks" / "a.png", w.stripes(0, 1))
    with pytest.raises(InputError, match=r"Data\.zero_class"):
        w.load(tmp_path)
    assert w.load(tmp_path, zero_class="background").mask_classes == ("background", *w.CLASSES)


@pytest.mark.parametrize("naming", ["folders", "settings", "list"])
@pytest.mark.parametrize(
    ("trained", "class_file", "name"),
    [((0, 1, 255), None, None), ((0, 255), None, "foreground"), ((0, 255), "crack", "crack")],
)
def test_held_out_masks_are_read_as_the_training_masks_are(tmp_path, naming, trained, class_file, name):
    folders = {split: tmp_path / split for split in ("train", "valid", "test")}
    w.write_masks(folders["train"], {"a": w.stripes(*trained)}, class_file)
    for split in ("valid", "test"):
        w.write_masks(folders[split], {"a": w.stripes(0, 255)})
    path = {"folders": tmp_path, "settings": folders["train"], "list": list(folders.values())}[naming]
    settings = {f"{split}_path": str(folders[split]) for split in ("valid", "test") if naming == "settings"}
    for split in ("valid", "test"):
        dataset = w.load(path, [split], **settings)
        value = 255 if name is None else dataset.mask_classes.index(name)
        assert (w.mask_of(dataset.splits[split][0]) == w.stripes(0, value)).all()


def test_masks_of_a_stated_test_path_do_not_settle_what_values_mean(tmp_path):
    for name, values in (("first", (0, 255)), ("second", (0, 1, 255)), ("checks", (0, 255))):
        w.write_masks(tmp_path / name, {"a": w.stripes(*values)})
    paths = [tmp_path / "first", tmp_path / "second"]
    dataset = w.load(paths, ["valid"], valid_path=str(tmp_path / "checks"), split_names={"second": "test"})
    assert (w.mask_of(dataset.splits["valid"][0]) == w.stripes(0, 1)).all()


def test_minus_one_is_not_a_class(tmp_path):
    w.write_image(tmp_path / "images" / "a.png")
    w.write_image(tmp_path / "masks" / "a.tif", w.stripes(0, 1, -1, dtype=np.int32))
    assert (w.mask_of(w.records(w.load(tmp_path))[0]) == w.stripes(0, 1, 255)).all()


def test_a_numbered_second_mask_is_not_taken_for_an_image(tmp_path):
    for name in ("a", "a_mask", "a_mask_1"):
        w.write_image(tmp_path / f"{name}.png", w.stripes(0, 255))
    with pytest.raises(InputError, match=r"a_mask_1\.png: is a second mask"):
        w.load(tmp_path, missing_labels="empty")


def test_palettes_that_differ_between_files_are_read_by_colour(tmp_path):
    white = (255, 255, 255)
    w.write_masks(
        tmp_path, {"a": paletted(w.stripes(0, 1), BLACK, white), "b": paletted(w.stripes(1, 0), white, BLACK)}
    )
    assert [(w.mask_of(record) == w.stripes(0, 1)).all() for record in w.records(w.load(tmp_path))] == [True, True]


def test_jpeg_masks_and_masks_without_images_are_faults(tmp_path):
    w.write_image(tmp_path / "images" / "a.png")
    w.write_image(tmp_path / "masks" / "a.jpg", w.stripes(0, 255))
    w.write_image(tmp_path / "masks" / "b.png", w.stripes(0, 255))
    with pytest.raises(InputError, match=r"(?s)b\.png: the image 'b' is missing.*a\.jpg: is a JPEG"):
        w.load(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/1.jpg", "{split}/1_mask.png"),
        ("images/{split}/1.jpg", "annotations/{split}/1.png"),
        ("{split}_images/1.jpg", "{split}_masks/1_mask.png"),
        ("{split}/1.jpg", "{split}annot/1.jpg.png"),
        ("{split}/1_sat.jpg", "{split}/1_mask.png"),
        ("{split}/images/image_1.jpg", "{split}/masks/mask_1.png"),
        ("{split}/images/1.jpg", "{split}/masks/mask1.png"),
        ("{split}/1.jpg", "{split}_masks/1_mask.gif"),
        ("car_segmentation/{split}/img/1.jpg", "car_segmentation/{split}/gt/1.png"),
    ],
)
def test_usual_layouts(tmp_path, image, mask):
    for value, split in enumerate(("train", "val", "test"), 1):
        w.write_image(tmp_path / image.format(split=split))
        w.write_image(tmp_path / mask.format(split=split), w.stripes(0, value))
    dataset = w.load(tmp_path)
    assert {name: w.mask_of(split[0]).max() for name, split in dataset.splits.items()} == {
        "train": 1,
        "valid": 2,
        "test": 3,
    }
    assert w.load(tmp_path, ("train", "valid")).mask_classes == ("background", "class_1", "class_2")


def test_an_image_without_a_mask_is_blank_only_when_told(tmp_path):
    w.write_masks(tmp_path, {"a": w.stripes(0, 255)})
    w.write_image(tmp_path / "images" / "b.png")
    with pytest.raises(InputError, match=r"b\.png.*Data\.missing_labels"):
        w.load(tmp_path)
    assert w.records(w.load(tmp_path, missing_labels="empty"))[1].mask_pixels.tolist() == [960, 0]
