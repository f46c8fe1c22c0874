"""The labelled examples, and the images to be labelled, that a user gives a saved model."""

from collections.abc import Iterable
from pathlib import Path

from trainables.data import layouts
from trainables.errors import DataError

_KINDS = ", ".join(layouts.IMAGE_SUFFIXES)


def by_class(folder: Path) -> dict[str, list[str]]:
    """A class is a folder of images, or a single image that is named after it."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder: give one that holds a folder of examples for each class")
    classes: dict[str, list[str]] = {}
    for entry in layouts.entries(folder):
        if entry.is_dir():
            classes.setdefault(entry.name, []).extend(files([entry]))
        elif layouts.is_image(entry.name):
            classes.setdefault(entry.stem, []).append(str(entry))
    if len(classes) < 2:
        raise DataError(
            f"{folder} has examples of {len(classes)} class{'es' * (not classes)}, and a choice needs 2 or more: "
            "give each class a folder there, or an image that is named after it"
        )
    return dict(sorted(classes.items()))


def files(paths: Iterable[Path]) -> list[str]:
    """Each file, and the images under each folder."""
    found = []
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist")
        if not (inside := layouts.images_under(path) if path.is_dir() else [str(path)]):
            raise DataError(f"{path} holds no image whose name ends in {_KINDS}: add one, or leave the folder out")
        found += inside
    return found
