import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tests import dataset_writers as w
from unet.data.label_masks import inspect_mask
from unet.errors import InputError
from unet.imaging import images, raster
from unet.imaging.images import load_image, pixels_from_pil

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (6, 10, 3), np.uint8)
DEEP = RNG.integers(0, 65536, (6, 10, 5), np.uint16)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif", "a.webp"])
def test_colour_is_rgb(tmp_path, name):
    assert (load_image(w.write_image(tmp_path / name, RGB, lossless=True)) == RGB).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.jpg", {}),
        ("a.webp", {"lossless": True}),
        ("a.tif", {}),
        ("a.tif", {"compression": "tiff_lzw"}),
    ],
)
def test_exif_rotation_agrees_with_pillow(tmp_path, name, options, orientation):
    path = w.write_image(tmp_path / name, RGB[..., 0], exif=exif(orientation), **options)
    stored = Image.fromarray(RGB[..., 0])
    stored.getexif()[274] = orientation
    expected = np.array(ImageOps.exif_transpose(stored), int)
    with path.open("rb") as file, Image.open(file) as opened:
        for pixels in (load_image(path), pixels_from_pil(opened)):
            assert np.abs(pixels[..., 0] - expected).max() <= (40 if name == "a.jpg" else 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept(tmp_path, name, channels):
    cv2.imwrite(str(tmp_path / name), DEEP[..., :channels][..., ::-1])
    pixels = load_image(tmp_path / name)
    assert pixels.dtype == np.uint16
    assert np.array_equal(pixels, DEEP[..., :channels])


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_more_channels_are_kept(tmp_path, planar):
    stored = DEEP if planar == "contig" else DEEP.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planar, compression="zlib")
    assert np.array_equal(load_image(tmp_path / "a.tif"), DEEP)


@pytest.mark.parametrize(
    ("name", "mode", "colour", "options", "expected"),
    [
        ("a.png", "RGBA", (0, 0, 0, 0), {}, [255, 255, 255]),
        ("a.tif", "RGBA", (0, 100, 255, 51), {}, [204, 224, 255]),
        ("a.png", "LA", (10, 255), {}, [10]),
        ("a.tif", "1", 1, {"compression": "group4"}, [255]),
        ("a.png", "P", (9, 8, 7), {}, [9, 8, 7]),
        ("a.tif", "CMYK", (255, 0, 0, 0), {}, [0, 255, 255]),
        ("a.jpg", "CMYK", (255, 0, 0, 0), {}, [0, 255, 255]),
    ],
)
def test_other_modes(tmp_path, name, mode, colour, options, expected):
    path = w.write_image(tmp_path / name, Image.new(mode, (8, 8), colour), **options)
    assert load_image(path)[0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4", "tiffinfo": {262: 0}}),  # WhiteIsZero
        ("1", {"compression": "group3", "tiffinfo": {292: 5, 266: 2}}),  # two-dimensional, low bit first
        ("1", {}),
        ("L", {"compression": "tiff_lzw", "tiffinfo": {262: 0}}),
        ("P", {"compression": "packbits"}),
        ("CMYK", {"compression": "jpeg"}),
        ("LAB", {}),
        ("YCbCr", {"compression": "jpeg"}),
        *(("YCbCr", {"compression": "tiff_lzw", "exif": exif(orientation)}) for orientation in (1, 3, 6)),
    ],
)
def test_tiff_codecs_and_colour_models_agree_with_pillow(tmp_path, mode, options):
    image = Image.fromarray(RGB).convert(mode)
    path = w.write_image(tmp_path / "a.tif", image, save_all=True, append_images=[image.rotate(180)], **options)
    with path.open("rb") as file, Image.open(file) as opened:
        opened.seek(1)
        expected = np.atleast_3d(opened.convert("L" if mode in ("1", "L") else "RGB"))
    assert np.array_equal(load_image(path, 1), expected)


@pytest.mark.parametrize(("bits", "expected"), [(2, [255, 170, 0]), (4, [255, 238, 0]), (16, [65535, 65534, 0])])
def test_white_is_zero_at_any_depth(tmp_path, bits, expected):
    stored = np.array([[0, 1, 2**bits - 1]], np.uint8 if bits < 8 else np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", bitspersample=bits)
    assert load_image(tmp_path / "a.tif").ravel().tolist() == expected


def test_premultiplied_colours_are_laid_on_white(tmp_path):
    stored = np.full((2, 2, 4), (0, 20, 51, 51), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stored, extrasamples=["assocalpha"], compression="lzw")
    assert load_image(tmp_path / "a.tif")[0, 0].tolist() == [204, 224, 255]


def test_a_late_page_costs_no_more_than_an_early_one(tmp_path, monkeypatch):
    path, seeks, seek = tmp_path / "a.tif", [], tifffile.FileHandle.seek
    tifffile.imwrite(path, np.arange(200, dtype=np.uint8).repeat(25).reshape(200, 5, 5), metadata=None)
    assert images.count_pages(path) == 200
    monkeypatch.setattr(tifffile.FileHandle, "seek", lambda *arguments: seeks.append(1) or seek(*arguments))
    assert (load_image(path, 199) == 199).all() and 0 < len(seeks) < 50


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_of_several_pages_needs_a_page(tmp_path, compression):
    second = Image.fromarray(RGB[:4])
    path = w.write_image(tmp_path / "a.tif", RGB, save_all=True, append_images=[second], compression=compression)
    with pytest.raises(InputError, match=r"a\.tif: is a TIFF with 2 pages"):
        load_image(path)
    assert np.array_equal(load_image(path, page=1), RGB[:4])


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_each_page_of_a_tiff_is_its_own_and_thumbnails_are_none(tmp_path, layout):
    path = tmp_path / "a.tif"
    for pages in ([RGB, RGB[:4], RGB[::-1]], [RGB[:2], RGB]):  # the second replaces a file that was read
        with tifffile.TiffWriter(path, **layout) as file:
            for page in pages:
                file.write(RGB[:1, :1], subfiletype=1, photometric="rgb", metadata=None)
                file.write(page, photometric="rgb", metadata=None)
        before = path.read_bytes()
        loaded = [load_image(path, page).tolist() for page in range(images.count_pages(path))]
        assert loaded == [page.tolist() for page in pages] and path.read_bytes() == before


def test_a_tiff_that_lost_its_later_pages_does_not_pass_for_one_image(tmp_path):
    path = w.write_image(tmp_path / "a.tif", RGB, save_all=True, append_images=[Image.fromarray(RGB)])
    with tifffile.TiffFile(path) as file:
        second = file.pages[1].offset
    path.write_bytes(path.read_bytes()[:second])
    with pytest.raises(InputError, match="after page 1"):
        load_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp", "a.bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.7])
def test_a_file_cut_short_is_refused(tmp_path, name, kept):
    path = w.write_image(tmp_path / name, RNG.integers(0, 256, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        load_image(path)


def test_floats_and_too_many_pixels_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="float32"):
        load_image(w.write_image(tmp_path / "a.tif", np.ones((4, 4), np.float32)))
    monkeypatch.setattr(raster, "MAX_PIXELS", 59)
    for name in ("b.png", "b.tif", "b.jpg", "b.webp", "b.bmp"):
        with pytest.raises(InputError, match="over the limit"):
            load_image(w.write_image(tmp_path / name, RGB))


def test_importing_leaves_pillows_limit_alone():
    code = "from PIL import Image; Image.MAX_IMAGE_PIXELS = 7; import unet.data.dataset; print(Image.MAX_IMAGE_PIXELS)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "7"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [10, 50])  # Pillow warns over its limit, and raises over twice that
@pytest.mark.parametrize(
    "case", ["RGB.png", "P.png", "RGB.jpg", "CMYK.jpg", "RGBA.webp", "P.bmp", "P.tif", "1.tif", "P.gif"]
)
def test_pillows_limit_does_not_apply(tmp_path, monkeypatch, case, limit):
    mode, suffix = case.split(".")
    path = w.write_image(tmp_path / case, Image.fromarray(RGB).convert(mode), exif=exif(3))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    monkeypatch.setattr(Image, "open", None)  # so that lifting the limit for a moment would not pass
    assert load_image(path).shape[:2] == (6, 10)
    assert suffix == "jpg" or inspect_mask(path).size == (6, 10)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("orientation", range(2, 9))
def test_labels_drawn_on_the_stored_pixels_turn_with_the_photo(tmp_path, orientation):
    w.write_coco(tmp_path, ["a"], [{"category_id": 3, "bbox": [4, 2, 6, 3]}])
    stored = np.zeros((w.HEIGHT, w.WIDTH), np.uint8)
    stored[2:5, 4:10] = 1
    w.write_image(tmp_path / "images" / "a.png", stored, exif=exif(orientation))
    proof = {} if orientation >= 5 else {"labels_follow_exif": False}  # a quarter turn shows in the size
    (record,) = w.records(w.load(tmp_path, masks_from_boxes=True, **proof))
    upright = load_image(record.image)[..., 0]
    rows, columns = np.nonzero(upright)
    assert record.boxes.corners.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    assert np.array_equal(w.mask_of(record), upright)
    w.write_image(tmp_path / "masks" / "a.png", stored)
    assert np.array_equal(w.mask_of(w.records(w.load(tmp_path, **proof))[0]), upright)


def test_labels_drawn_on_the_upright_photo_stay(tmp_path):
    w.write_coco(tmp_path, ["a"])
    w.write_image(tmp_path / "images" / "a.png", np.zeros((w.WIDTH, w.HEIGHT), np.uint8), exif=exif(6))
    dataset = w.load(tmp_path)
    assert w.named_boxes(dataset, w.records(dataset)[0]) == w.BOXES


@pytest.mark.parametrize("channels", [2, 3, 5])
@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True, "compression": "zstd"}])
def test_channels_stored_as_pages_are_one_image(tmp_path, kind, channels):
    stack = DEEP[..., :channels].transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", metadata={"axes": "CYX"}, **kind)
    assert images.count_pages(tmp_path / "a.tif") == 1
    assert np.array_equal(load_image(tmp_path / "a.tif"), DEEP[..., :channels])
    tifffile.imwrite(tmp_path / "z.tif", stack, photometric="minisblack", metadata={"axes": "ZYX"}, **kind)
    assert images.count_pages(tmp_path / "z.tif") == channels


@pytest.mark.parametrize(("options", "pages"), [({"subfiletype": 1}, 1), ({"tile": (16, 16)}, 1), ({}, 2)])
def test_overviews_are_no_pages(tmp_path, options, pages):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB, tile=options.get("tile"), metadata=None)
        file.write(RGB[::2, ::2], metadata=None, **options)
    assert images.count_pages(tmp_path / "a.tif") == pages
    assert np.array_equal(load_image(tmp_path / "a.tif", 0 if pages > 1 else None), RGB)


def test_a_mask_of_64_bits(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[0, 700, 700]], np.int64), compression="zstd")
    assert inspect_mask(tmp_path / "a.tif").counts == {0: 1, 700: 2}


def test_white_is_zero_of_16_bits_is_the_same_through_pillow(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., 0], photometric="miniswhite")
    with Image.open(tmp_path / "a.tif") as opened:
        assert np.array_equal(pixels_from_pil(opened), 65535 - DEEP[..., :1])


@pytest.mark.parametrize(
    ("name", "band", "is_doubted"),
    [
        ("a.tif", (0, 0, 255), False),
        ("a.tif", (0, 0, 90), True),
        ("a.png", (0, 0, 90), False),
        ("a.png", (80, 90, 255), True),
        ("a.png", (0, 0, 0), True),
    ],
)
def test_only_a_band_that_looks_like_transparency_is_taken_for_it(tmp_path, name, band, is_doubted):
    stored = np.dstack([RGB[:1, :3], np.array([band], np.uint8)])
    path = w.write_image(tmp_path / name, stored)
    assert np.array_equal(load_image(path, alpha="channel"), stored)
    if is_doubted:
        with pytest.raises(InputError, match=r"Data\.alpha"):
            load_image(path, alpha=None)
    else:
        assert load_image(path, alpha=None)[0, 0].tolist() == [255, 255, 255]
