from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.document_builders import HEADER, tsv
from unet.documents.word_files.matching import WordFiles
from unet.documents.words import PageImage
from unet.errors import InputError

WORDS = [(10, 20, 40, 30, '"Big'), (50, 20, 90, 30, "1,234.00"), (0, 40, 9, 50, " "), (60, 60, 80, 70, "007")]
TABLE = tsv((100, 200), WORDS)


def page(path="a.png", size=(100, 200), **changes):
    return PageImage(Path(path), np.zeros((*size, 1), np.uint8), **changes)


def read(folder, text, image=None):
    (folder / "words.tsv").write_bytes(text.encode())
    return WordFiles(folder / "words.tsv", [Path("a.png")])(image or page()).boxes


@pytest.mark.parametrize(
    "text",
    [TABLE, "\ufeff" + TABLE.replace("\n", "\r\n"), TABLE.replace("\t\n", "\n\n"), TABLE.replace("\t20\t", "\t20.0\t")],
)
def test_words_keep_their_quotes_and_zeros_however_the_file_was_saved(tmp_path, text):
    words = read(tmp_path, text)
    assert words.texts == ('"Big', "1,234.00", "007")
    assert words.corners.tolist() == [[10, 20, 40, 30], [50, 20, 90, 30], [60, 60, 80, 70]]


def test_words_are_scaled_to_the_page_and_picked_by_its_number(tmp_path):
    words = read(tmp_path, tsv((100, 200), [], WORDS[:1]), page(size=(150, 300), number=2, count=2))
    assert words.corners.tolist() == [[15, 30, 60, 45]]


@pytest.mark.parametrize(
    ("text", "image", "message"),
    [
        (TABLE, page(size=(200, 100)), "another shape"),
        (TABLE, page(number=2, count=2), "holds page 1"),
        (tsv((100, 200), WORDS, WORDS), page(), "holds pages 1 to 2"),
        (TABLE + TABLE.split("\n", 1)[1], page(), "line 7 starts a page that came before"),
        (TABLE.replace("\t", ","), page(), "tab-separated"),
        (TABLE.replace("\t50\t", "\tnan\t"), page(), "line 4 has 'nan' as its left"),
        (TABLE[:-14], page(), "line 6 has"),
        (HEADER + "\n" + TABLE.split("\n", 2)[2], page(is_pdf=True), "level 1"),
        ("", page(), "first line"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, text, image, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, image)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.text(st.characters(categories=["P", "S", "Nd"], max_codepoint=0x33F), min_size=1))
def test_any_word_survives(tmp_path_factory, word):
    assert read(tmp_path_factory.getbasetemp(), tsv((100, 200), [(1, 1, 9, 9, word)])).texts == (word,)


def test_each_image_finds_its_own_file_or_none(tmp_path):
    for name in ("train/a.tsv", "test/a.tsv", "B.png.TSV"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(tsv((100, 200), [(1, 1, 9, 9, name)]))
    (tmp_path / "train/d.tsv").write_text(TABLE)
    (tmp_path / "e.tsv").write_text(TABLE)
    source = WordFiles(tmp_path, [Path(f"/x/{split}/{name}.jpg") for split in ("train", "test") for name in "ade"])
    found = [source(page(name)).boxes.texts[0] for name in ("/x/test/a.jpg", "/x/train/a.jpg", "/x/b.png")]
    assert found == ["test/a.tsv", "train/a.tsv", "B.png.TSV"]
    for name, message in [
        ("/x/a.jpg", "name alone"),
        ("/x/c.jpg", "Add c.tsv"),
        ("/x/test/d.jpg", "Add d.tsv"),
        ("/x/train/e.jpg", "name alone"),
    ]:
        with pytest.raises(InputError, match=message):
            source(page(name))


def test_one_table_serves_many_images_only_by_naming_them(tmp_path):
    images = [Path("a.png"), Path("b.png")]
    (tmp_path / "all.tsv").write_text(TABLE)
    with pytest.raises(InputError, match="file_name"):
        WordFiles(tmp_path / "all.tsv", images)(page())
    rows = [f"{name}.png\t{row}" for name in "ab" for row in tsv((100, 200), [(1, 1, 9, 9, name)]).splitlines()[1:]]
    (tmp_path / "all.tsv").write_text("\n".join([f"file_name\t{HEADER}", *rows]))
    assert WordFiles(tmp_path / "all.tsv", images)(page("b.png")).boxes.texts == ("b",)
