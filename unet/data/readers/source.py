"""One dataset path as a reader sees it: its files, its images and splits, and where to report."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from unet.data.problems import READING_ERRORS, Report, describe
from unet.data.readers import layout, results, tree
from unet.data.readers.entry import Entry, class_name
from unet.data.readers.image_index import PDF, ImageIndex, image_stem, suffix_of
from unet.data.readers.pairs import Pairs, find_pairs, stated_splits
from unet.data.readers.proposal import refuse_pairs
from unet.data.readers.split_names import Named, SplitNames, given_paths
from unet.errors import InputError
from unet.files.parsing import MAX_JSON_BYTES, read_text
from unet.files.tables import TABLE_SUFFIXES, read_sheets
from unet.imaging.images import IMAGE_SUFFIXES
from unet.settings import Data

_JSON_KEY = re.compile(r'"((?:shapes|form|images)(?="\s*:\s*\[)|from_name(?="\s*:))')


class Source:
    """`path` is what the user named, and `root` the folder that holds it all."""

    def __init__(self, path: Path, settings: Data, report: Report, with_test: bool = True) -> None:
        self.path, self.settings, self.report, self.with_test = path, settings, report, with_test
        self.root = tree.root_of(path)
        # When `path` is one split of a dataset, the class names lie above it.
        is_one_split = layout.split_named(self.root.name) or path in self.paths_apart()
        self.outermost = self.root.parent if is_one_split else self.root
        self.is_all_test = any(absolute(each) == path and split == "test" for each, split in given_paths(settings))
        self.listed: dict[Path, list[str]] = {}  # the splits that lists put each image in
        self.listed_splits: set[str] = set()
        self.declared: list[tuple[str | None, dict[str, int | None]]] = []
        self.split_names = SplitNames(self.root, settings)
        self.image_of: Callable[[Path], Path | None] = cache(self._image_of)
        self.json_keys: Callable[[Path], set[str]] = cache(self._json_keys)
        self.sheets = cache(read_sheets)
        self._named_by_file = cache(self._name_by_file)
        self._named_by_folder = cache(
            lambda folder: self.split_names.of_folder(Path(folder + os.sep))
        )  # as text, for speed
        self.images = ImageIndex(self.split_of_folder)
        self.mask_classes: Path | Mapping[int, str] | None = None  # the class of each mask value, if the layout says
        self._stated_masks: dict[Path, None] = {}
        self._paired_splits: dict[Path, str | None] = {}
        self._named_like_masks = ImageIndex(self.split_of_folder)  # wine_label.png, which labels may yet name
        self.not_masks: set[Path] = set()  # pictures that the labels have given another job
        self.results: dict[Path, set[Path]] = {}  # the files of `unet predict` that are passed over, by folder
        self._scan()
        self.results = results.result_folders(self.files(".json", ".txt", ".unfinished"))
        if path.name == results.COCO_FILE:
            self.results.pop(path.parent, None)
        for folder, written in results.prelabel_folders(self.files(".csv")).items():
            if folder != self.root:
                self.results[folder] = self.results.get(folder, set()) | written
        if self.results:
            self._scan()
        pdfs = list(tree.images_under(self._images_dir, [PDF])) if self._images_dir else self.files(PDF)
        if pdfs and self._may_hold_values():
            self._add_pdfs(pdfs)

    def files(self, *suffixes: str) -> list[Path]:
        """Every file with one of these lower-case suffixes, whatever its split."""
        return [file for suffix in suffixes for file in self._others.get(suffix, ())]

    def label_files(self, suffix: str) -> list[Path]:
        """The files under `path` that may be opened: none of the test split's, unless that split is wanted."""
        if self.path.is_file() and suffix_of(self.path.name) == suffix:
            return [self.path]
        files = self.files(suffix)
        if self.path.is_file():
            files = files if suffix == ".txt" and suffix_of(self.path.name) in (".yaml", ".yml", ".data") else []
        elif self.path != self.root:
            files = [file for file in files if file.is_relative_to(self.path)]
        return [file for file in files if self.is_wanted(self.image_of(file), file)]

    def json_files(self, key: str) -> list[Path]:
        """The JSON label files that hold a list under `key`."""
        return [file for file in self.label_files(".json") if key in self.json_keys(file)]

    def find_image(self, name: str, near: Path | None = None, split: str | None = None) -> Path:
        """The image that a label file in the folder `near` calls `name`."""
        found = self.seek_image(name, near or self.root, split)
        if found is None:
            raise InputError(f"the image '{name}' is missing. Add it, or name its folder with Data.images_dir.")
        return found

    def seek_image(self, name: str, near: Path, split: str | None = None) -> Path | None:
        """`split` is that of the file that names the image, whose own name may be all that tells val/1 from train/1."""
        name = name.strip().replace("\\", "/")
        try:
            found = self._seek_image(name, near)
        except InputError:
            if split is None:
                raise
            found = self._seek_image(name, self.root / split)
        if found is None and unquote(name) != name:  # Label Studio writes names as in a URL
            return self.seek_image(unquote(name), near, split)
        return found

    def has_image(self, name: str, near: Path, split: str | None = None) -> bool:
        try:
            return bool(name) and self.seek_image(name, near, split) is not None
        except InputError:  # several have that name
            return True

    def is_name_of_mask(self, name: str) -> bool:
        *folders, file = name.replace("\\", "/").split("/")
        is_among_masks = suffix_of(file) in IMAGE_SUFFIXES and any(map(layout.may_hold_masks, folders[-2:]))
        is_among_masks = is_among_masks and not any(map(layout.is_image_folder, folders[-2:]))
        return bool(self.masks) and (is_among_masks or self._named_like_masks.has_stem(image_stem(file)))

    def entry_of(self, file: Path, name: str) -> Entry:
        """For an image of a file that labels many."""
        return Entry(self.find_image(name, file.parent, layout.split_named(file.stem)), file=file, name=name)

    def declare_classes(self, classes: Iterable[str] | Mapping[str, int | None], split: str | None = None) -> None:
        """Fixes the order of box classes, and their ids if given. Classes that are only met are sorted by name."""
        ids = classes if isinstance(classes, Mapping) else {}
        self.declared.append((split, {class_name(name): ids.get(name) for name in classes}))

    def splits_of(self, image: Path | None, file: Path | None = None) -> list[str | None]:
        """A stated test folder decides first, then lists, then the label file's path, then the image's."""
        if image and self.split_names.is_stated_test(image):
            return ["test"]
        if self._paired_splits and (stated := self._paired_splits.get(image or file or self.root)):
            return [stated]
        if image in self.listed:
            return list(self.listed[image])
        split = self.named_split(image, file).split
        return [None if image and split in self.listed_splits else split]

    def named_split(self, image: Path | None, file: Path | None) -> Named:
        named = self._named_by_file(file) if file else Named()
        return self._named_by_folder(str(image).rpartition(os.sep)[0]) if image and not named.split else named

    def labels_many(self, file: Path) -> bool:
        """Whether the file is not one image's own."""
        suffix = suffix_of(file.name)
        if suffix not in (".json", ".xml") or self.image_of(file):
            return False
        return suffix == ".json" or results.mentions(file, "<annotations")

    def split_of_folder(self, folder: Path) -> str | None:
        return self.split_names.of_folder(folder).split

    def is_wanted(self, image: Path | None, file: Path | None = None) -> bool:
        return self.with_test or self.splits_of(image, file) != ["test"]

    def reading(self, file: Path, skippable: bool = True) -> AbstractContextManager[None]:
        """Reports what goes wrong inside the block as a fault of `file`, and goes on with the other files."""
        return self.report.catching(file, self.splits_of(self.image_of(file), file)[0], skippable)

    @contextmanager
    def reading_image(self, file: Path, name: str, split: str | None = None) -> Iterator[None]:
        """The same for one image of a file that labels many."""
        try:
            yield
        except READING_ERRORS as error:
            image = None
            with suppress(InputError):
                image = self.entry_of(file, name).image
            message = f"{describe(error)} Its labels are in {file}."
            self.report.fault(image or file.parent / name, message, split or self.splits_of(image, file)[0])

    def reading_list(self, file: Path, split: str, skippable: bool = False) -> AbstractContextManager[None]:
        """The same for a file that says which images a split has. Training needs those of the test split too."""
        return self.report.catching(file, split if self.with_test else "train", skippable)

    def read_results(self) -> bool:
        """Adds the results of `unet predict` that lie in the named folder itself. False if there are none."""
        if self.path != self.root or self.results.pop(self.root, None) is None:
            return False
        self._scan()
        return True

    def add_masks(self, folders: Iterable[Path]) -> None:
        """For folders that the dataset names as those of its masks. No other picture is then a mask."""
        masks = {mask: None for folder in folders for mask in tree.images_under(folder)}
        self.masks, self._stated_masks = list(self._stated_masks | masks), self._stated_masks | masks
        self.images.remove(masks)

    def read_each(self, files: Iterable[Path], read: Callable[[Path], Entry]) -> Iterator[Entry]:
        """For formats with one label file an image."""
        for file in files:
            with self.reading(file):
                yield read(file)

    def named_path(self, setting: str) -> Path | None:
        """A setting's path, which may be relative to the dataset or to the working directory."""
        value = getattr(self.settings, setting)
        if value is None:
            return None
        for path in (self.root / Path(value).expanduser(), Path(value)):
            if path.exists():
                return absolute(path)
        raise InputError(f"Data.{setting} is '{value}', which is not in {self.root} or the working directory.")

    def paths_apart(self) -> list[Path]:
        """The paths that settings name as a whole split."""
        return [absolute(path) for path in (self.settings.valid_path, self.settings.test_path) if path]

    def _scan(self) -> None:
        self._images_dir, masks_dir = self.named_path("images_dir"), self.named_path("masks_dir")
        apart = {*self.paths_apart(), self.root / results.TOOLS_FILE, *filter(None, [masks_dir])} - {self.path}
        found = tree.scan(self.path, self.root, apart.union(*self.results.values()))
        self._others = found.others
        if not self.path.is_relative_to(self.root):  # a YAML file that lies away from its dataset
            self._others[suffix_of(self.path.name)].append(self.path)
        self.masks = list(tree.images_under(masks_dir)) if masks_dir else found.masks
        images = tree.images_under(self._images_dir) if self._images_dir else found.images
        self.pairs = self._find_pairs(self.settings.pairs) if self.settings.pairs else None
        if self.pairs:
            self._paired_splits = stated_splits(self.pairs, self.settings)
            images, self.masks = [*self.pairs.images, *images], list(self.pairs.masks)
        masks = set(self.masks)
        self.images.add(image for image in images if image not in masks)
        folders = {image.parent for image in self.images.all()} if masks and not self.pairs else ()
        self._named_like_masks.add(mask for mask in self.masks if mask.parent in folders)
        # Searched only when an image is not found, as they may be large and hold something else.
        further = [self.root.parent / name for name in ("images", "Images", "JPEGImages")]
        if layout.is_split_name(self.root.name):
            further.insert(0, self.root.parent.parent / "images" / self.root.name)
        if self.path != self.root and self.path.is_file():
            further.append(self.root)
        self._further_folders = [] if self._images_dir else [folder for folder in further if folder.is_dir()]
        if self._further_folders and not self.images.all() and self._further_folders[0] != self.root:
            self.images.add(tree.images_under(self._further_folders.pop(0)))

    def _may_hold_values(self) -> bool:
        """Known before the format is, because lists of splits may name PDFs. No other labels can be of a PDF."""
        if self.settings.format or self.settings.reader:
            return self.settings.format == "values"
        if suffix_of(self.path.name) in TABLE_SUFFIXES:
            return True
        has_boxes = any(map(self.json_keys, self.files(".json"))) or any(
            map(self._image_of, self.files(".txt", ".xml"))
        )
        return not (
            self.masks or has_boxes or any(results.mentions(each, "<annotation") for each in self.files(".xml"))
        )

    def _add_pdfs(self, pdfs: list[Path]) -> None:
        """A PDF takes the place of a picture of its name beside it, which shows one of its pages."""
        names = {file.with_suffix("") for file in pdfs}
        self.images.remove([image for image in self.images.all() if image.with_suffix("") in names])
        self.images.add(pdfs)
        self.image_of = cache(self._image_of)

    def _find_pairs(self, patterns: tuple[str, str]) -> Pairs | None:
        """Among several paths, those in which the patterns match nothing are read as usual."""
        pairs = find_pairs(self.root, patterns, set(self.paths_apart()) - {self.path})
        if not pairs.masks and len(given_paths(self.settings)) == 1:
            raise refuse_pairs(self.root, self.settings)
        return pairs if pairs.masks else None

    def _name_by_file(self, file: Path) -> Named:
        if file == self.path:
            return Named()
        named = self._named_by_folder(str(file).rpartition(os.sep)[0])
        if suffix_of(file.name) in (".json", ".xml") and self.image_of(file) is None:
            own = self.split_names.of_file(file)
            return own if own != named and self.labels_many(file) else named
        return named

    def _seek_image(self, name: str, near: Path) -> Path | None:
        found = self.images.at(self._images_dir or near, name) or self.images.closest(name, near)
        found = found or self._named_like_masks.closest(name, near)
        while found is None and self._further_folders:
            self.images.add(tree.images_under(self._further_folders.pop(0)))
            found = self.images.closest(name, near)
        if found and self.masks:
            self.not_masks.add(found)
        return found

    def _image_of(self, file: Path) -> Path | None:
        """The image that has a label file's name."""
        with suppress(InputError):  # its reader reports that several have
            return self.images.closest(file.stem, file.parent) or self._named_like_masks.closest(file.stem, file.parent)
        return None

    def _json_keys(self, file: Path) -> set[str]:
        """Tells the JSON formats apart without parsing, so that a damaged file is still read, and reported."""
        with suppress(InputError):
            return set(_JSON_KEY.findall(read_text(file, MAX_JSON_BYTES)))
        return set()


def absolute(path: Path | str) -> Path:
    """Links are kept, because a dataset's folder names tell its splits."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
