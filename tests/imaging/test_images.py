import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tests import dataset_writers as w
from unet.errors import InputError
from unet.imaging import images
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
    monkeypatch.setattr(images, "MAX_PIXELS", 59)
    for name in ("b.png", "b.tif"):
        with pytest.raises(InputError, match="over the limit"):
            load_image(w.write_image(tmp_path / name, RGB))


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
