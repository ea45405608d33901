"""Finds the splits and the classes in a directory tree of images, without decoding any of them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from visnet.data.images.decode import has_image_header, has_image_suffix
from visnet.data.names import find_name_indices, format_names, normalize_words
from visnet.errors import VisnetError, require
from visnet.formatting import format_count
from visnet.progress import Progress

ClassFiles = dict[str, list[Path]]
"""Class name → its image files, sorted."""
SplitRole = Literal["train", "test", "validation", "unlabeled"]

MAX_LISTED_FILES = 5
_ROLE_WORDS: dict[SplitRole, str] = {
    "train": "train(ing)?",
    "test": "test(ing)?",
    "validation": "val(id|idation)?|dev|eval(uation)?",
    "unlabeled": "pred(ict|ictions?)?|unlabell?ed",
}
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True)
class ImageLayout:
    splits: tuple[ClassFiles, ...]
    """The training split, then the test split if there is one."""
    notes: tuple[str, ...]
    """Which directories became the splits, and every file that is not used."""


@dataclass(frozen=True)
class _ImageTree:
    """A directory, and the image files at any depth below it."""

    directory: Path
    images: list[Path]

    def list_children(self) -> dict[str, _ImageTree]:
        """The subdirectories that contain images, by name."""
        depth, groups = len(self.directory.parts), dict[str, list[Path]]()
        for path in self.images:
            if len(parts := path.parts) > depth + 1:
                groups.setdefault(parts[depth], []).append(path)
        return {name: _ImageTree(self.directory / name, images) for name, images in groups.items()}

    def skip_wrappers(self) -> _ImageTree:
        """Descend through directories with a single subdirectory, such as seg_train/seg_train."""
        tree = self
        while len(children := tree.list_children()) == 1:
            (child,) = children.values()
            if not child.list_children():
                break
            tree = child
        return tree

    def list_classes(self) -> ClassFiles:
        return {name: child.images for name, child in self.list_children().items()}


def find_image_layout(directory: Path, test_directory: Path | None, progress: Progress) -> ImageLayout:
    tree, other_files = scan_directory(directory, progress)
    train_tree, test_trees = _find_splits(tree)
    train = train_tree.list_classes()
    require(
        len(train) >= 2,
        f"{directory} has neither IDX files nor a subdirectory of images for each of two or more classes.",
    )
    require(
        not {"train"} < set(map(_get_role, train)) <= set(_ROLE_WORDS),
        f"{directory} has the splits {format_names(list(train))}, but their images are not labeled. "
        "Move the images of each split into a subdirectory for each class.",
    )
    notes = []
    if test_directory:
        test_tree, other_test_files = scan_directory(test_directory, progress)
        other_files += other_test_files
        only_split, held_out_splits = _find_splits(test_tree)
        test = _find_test_classes([*held_out_splits, test_tree, only_split], train)
        if test is None:
            raise VisnetError(
                f"{test_directory} has no subdirectory of images for any of {format_names(list(train))}."
            )
    elif test := _find_test_classes(test_trees, train):
        train_name, test_name = (each.directory.relative_to(directory) for each in (train_tree, test[0]))
        notes.append(f"{train_name} is the training split, and {test_name} is the test split.")
    splits = (train, test[1]) if test else (train,)
    used = {path for classes in splits for paths in classes.values() for path in paths}
    if unused := [path for path in tree.images if path not in used]:
        # At most one level below the splits, so that a directory is named instead of its files.
        depth = len(tree.skip_wrappers().directory.parts) + 1
        names = list_paths(dict.fromkeys(Path(*path.parts[:depth]) for path in unused), directory)
        notes.append(
            f"Not used: {format_count(len(unused), 'image')} outside the splits' classes, in {names}."
        )
    if other_files:
        names = list_paths(dict.fromkeys(other_files), directory)
        notes.append(
            f"Not used: {format_count(len(set(other_files)), 'file')} in no readable image format: {names}."
        )
    return ImageLayout(splits, tuple(notes))


def has_image_classes(directory: Path) -> bool:
    """Whether a file with an image suffix lies from one to four directories below `directory`."""
    return any(has_image_suffix(path) for depth in range(1, 5) for path in directory.glob("*/" * depth + "*"))


def list_paths(paths: Collection[Path], directory: Path) -> str:
    """The first few of `paths` for a note, relative to `directory`, and a count of the rest."""
    return join_first((format_path(path, directory) for path in paths), len(paths))


def join_first(items: Iterable[str], count: int) -> str:
    first = ", ".join(item for item, _ in zip(items, range(MAX_LISTED_FILES), strict=False))
    return first if count <= MAX_LISTED_FILES else f"{first} and {count - MAX_LISTED_FILES:,} more"


def format_path(path: Path, directory: Path) -> str:
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()


def scan_directory(directory: Path, progress: Progress) -> tuple[_ImageTree, list[Path]]:
    """The images below `directory`, and the other files. Hidden and system files are in neither."""
    images: list[Path] = []
    other_files: list[Path] = []
    pending, followed_links = [directory], set[Path]()
    while pending:
        current = pending.pop()
        progress("Listing images", None)
        if current != directory and current.is_symlink():
            # Each link is followed once, and none to an ancestor, so that the scan terminates.
            link = current.parent.resolve() / current.name
            if link in followed_links or link.is_relative_to(current.resolve()):
                continue
            followed_links.add(link)
        try:
            entries = list(current.iterdir())
        except OSError:
            if current == directory:
                raise
            other_files.append(current)
            continue
        for path in entries:
            if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES:
                continue
            if path.info.is_dir():
                pending.append(path)
            elif path.info.is_file() and (has_image_suffix(path) or has_image_header(path)):
                images.append(path)
            else:
                other_files.append(path)
    return _ImageTree(directory, sorted(images)), sorted(other_files)


def _get_role(name: str) -> SplitRole | None:
    """`seg_train`, `TrainingSet`, `trainset` and `train2017` all name a training split."""
    words = normalize_words(name)
    roles = [role for role, word in _ROLE_WORDS.items() if re.search(rf" ({word})(set|data)?\d* ", words)]
    return roles[0] if len(roles) == 1 else None


def _find_splits(tree: _ImageTree) -> tuple[_ImageTree, list[_ImageTree]]:
    """The directory of the training classes, and the candidates for the test split, best first."""
    tree = tree.skip_wrappers()
    children = tree.list_children()

    def select(role: SplitRole) -> list[_ImageTree]:
        """Shortest name first: `train` before `train_augmented`."""
        return [children[name] for name in sorted(children, key=len) if _get_role(name) == role]

    held_out = [*select("test"), *select("validation")]
    # A class can be called `train` or `freight_train`, but it has no classes inside it.
    candidates = [each for each in select("train") if len(each.skip_wrappers().list_children()) >= 2]
    exact_matches = [
        each for each in candidates if re.fullmatch(_ROLE_WORDS["train"], each.directory.name.lower())
    ]
    if not exact_matches and not held_out and None in map(_get_role, children):
        candidates = []
    if not candidates:
        return tree, []
    names = [each.directory.name for each in candidates]
    require(
        len(exact_matches or candidates) == 1,
        f"{tree.directory} has several training splits ({format_names(names)}). "
        "Open one of them, and choose its test data (--test-data).",
    )
    return (exact_matches or candidates)[0].skip_wrappers(), held_out


def _find_test_classes(
    candidates: list[_ImageTree], train: ClassFiles
) -> tuple[_ImageTree, ClassFiles] | None:
    """The first candidate that shares a class with `train`, under its names: test/Cat is train/cat."""
    train_names = list(train)
    for tree in (each for candidate in candidates for each in (candidate, candidate.skip_wrappers())):
        classes = tree.list_classes()
        indices = find_name_indices(list(classes), train_names)
        if any(index is not None for index in indices):
            names = (
                name if index is None else train_names[index]
                for name, index in zip(classes, indices, strict=True)
            )
            return tree, dict(zip(names, classes.values(), strict=True))
    return None
