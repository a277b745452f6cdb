"""The files of a data set, and how a name in an annotation file finds its image among them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from netwright.core.errors import InputError
from netwright.core.folders import is_image, list_files
from netwright.data.known import NOTHING_KNOWN, Known

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
# What these stand for depends on the other splits, and `data.splitting.resolve_names` decides.
_LOOSE_WORDS = {"dev": "dev", "development": "dev", "eval": "eval", "evaluation": "eval"}
_GLUED = re.compile("(?<=...)(set|data(set)?|images?|imgs?|split)$")  # as in "trainingset"
_KEY, _SURVEYED = re.compile(rb'"(\w+)"\s*:'), 1 << 16  # bytes at each end of a JSON file


def fold(name: str) -> str:
    """A name without the differences that file systems add: case, Unicode composition and the kind of slash."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def split_named(*names: str) -> str | None:
    """The split that the first telling one of `names` speaks of, as "instances_val2017" and "valid" do."""
    words = [word for name in names for word in reversed(re.findall(r"h[oe]ld[ _-]out|[a-z]+", name.lower()))]
    words = [_GLUED.sub("", word) if word.isalpha() else "holdout" for word in words]
    return next((table[word] for table in (_SPLIT_WORDS, _LOOSE_WORDS) for word in words if word in table), None)


class Tree:
    """`path` is what the user named: a folder, or one annotation file within the data set."""

    def __init__(
        self,
        path: Path,
        class_depth: int | None = None,
        label_column: str | None = None,
        mask_folder: str | None = None,
        known: Known = NOTHING_KNOWN,
    ) -> None:
        self.path, self.class_depth, self.label_column, self.known = path, class_depth, label_column, known
        self.mask_folder = mask_folder or known.conventions.mask_folder
        self._keys: dict[Path, frozenset[str]] = {}
        self.wants_points = False  # whether it is read for its keypoints
        self.named_file = path if path.is_file() else None
        self.root = path.parent if self.named_file else path
        if self.named_file and re.match("annot|label", self.root.resolve().name.lower()):
            self.root = self.root.parent if self.root.name not in ("", "..") else self.root / ".."

    @property
    def stated_column(self) -> str | None:
        """The title of the column of labels, as the user gave it now or for a model's own data."""
        return self.label_column or self.known.conventions.label_column

    @cached_property
    def files(self) -> list[Path]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self.files if is_image(file)]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """The annotation files to consider: the named file alone, if there is one."""
        return sorted((file for suffix in suffixes for file in self._by_suffix.get(suffix, ())), key=str)

    @cached_property
    def _by_suffix(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in [self.named_file] if self.named_file else self.files:
            index[file.suffix.lower()].append(file)
        return index

    def split_of(self, folder: Path) -> str | None:
        """The split that a folder, or one between it and the root, is named for."""
        return split_named(*reversed(folder.parts[len(self.root.parts) :]))

    def split_of_listing(self, file: Path) -> str | None:
        """The split of a file that annotates many images, from its name or else its folder."""
        return split_named(file.stem, *reversed(file.parent.parts[len(self.root.parts) :]))

    @cached_property
    def image_folders(self) -> set[Path]:
        return {image.parent for image in self.images}

    @cached_property
    def stems(self) -> set[str]:
        """Of the images, folded."""
        return {fold(image.stem) for image in self.images}

    def with_keys(self, *options: set[str], suffix: str = ".json") -> list[Path]:
        """The JSON files that have all the keys of any option, at any depth. They are not parsed, so that a damaged one
        is reported by its reader rather than passed over."""
        files = self.with_suffix(suffix)
        self._keys |= {file: _keys(file) for file in files if file not in self._keys}
        return [file for file in files if any(each <= self._keys[file] for each in options)]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Images by folded name, with and without the suffix."""
        index = defaultdict(list)
        for image in self.images:
            index[fold(image.name)].append(image)
            index[fold(image.stem)].append(image)
        return index

    @cached_property
    def _folders(self) -> dict[Path, tuple[list[str], str | None]]:
        """For each folder with images: its folded parts, and its split."""
        return {folder: (fold(str(folder)).split("/"), self.split_of(folder)) for folder in self.image_folders}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {parts[-1] for parts, _ in self._folders.values()}

    def locate(self, references: Sequence[tuple[str, Path]], split: str | None) -> list[Path]:
        """The image for each (name, annotation file) of one split; a path that does not exist where there is none.

        Splits often reuse names, so another split's folder is searched only if no image is found outside it.
        """
        for anywhere in (split is None, True):
            found = [self._locate(name, source, split, anywhere) for name, source in references]
            if any(found):
                break
        return [
            image or source.parent / name.replace("\\", "/").lstrip("/").replace("../", "")
            for image, (name, source) in zip(found, references, strict=True)
        ]

    def _locate(self, name: str, source: Path, split: str | None, anywhere: bool) -> Path | None:
        *stated, base = fold(name).split("/")
        ranked = []
        for image in (namesakes := self._by_name.get(base, ())):
            parts, folder_split = self._folders[image.parent]
            agreeing = _common_length(stated[::-1], parts[::-1])
            if not agreeing and (
                (stated and stated[-1] in self._folder_names) or not (anywhere or folder_split in (split, None))
            ):
                continue
            if len(namesakes) == 1:
                return image
            rank = (
                agreeing,
                folder_split == split,
                _common_length(source.parent.parts, image.parent.parts),
                image.parent == source.parent,
                image.parent.name == source.parent.name,
                parts[-1] in ("images", "jpegimages"),
                name.endswith((image.name, image.stem)),
            )
            ranked.append((rank, image))
        ranked.sort(reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise two_images(source, ranked[1][1], ranked[0][1])
        return ranked[0][1] if ranked else None


def _keys(file: Path) -> frozenset[str]:
    with file.open("rb") as stream:
        start = stream.read(_SURVEYED)
        stream.seek(max(len(start), file.stat().st_size - _SURVEYED))
        return _shared(frozenset(_KEY.findall(start + stream.read())))


@lru_cache(64)
def _shared(keys: frozenset[bytes]) -> frozenset[str]:
    """Files that have the same keys share one set of them."""
    return frozenset(key.decode() for key in keys)


def two_images(source: Path, first: Path, second: Path) -> InputError:
    return InputError(f"{source} matches two images, {first} and {second}. Rename or remove one.")


def _common_length(a: Sequence[str], b: Sequence[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
