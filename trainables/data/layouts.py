"""Finds the labelled images of a data set, in whichever layout it was downloaded."""

import functools
import io
import itertools
import os
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data import archives, prepared
from trainables.errors import DataError

TRAIN, VALIDATION = "train", "validation"
IMAGE_SUFFIXES = (".jpeg", ".jpg", ".png", ".bmp", ".webp", ".ppm", ".tif", ".tiff")
_VALIDATION_NAMES = ("val", "validation", "valid", "test")
_OFFICIAL = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar", "ILSVRC2012_devkit_t12.tar.gz"
_FILES_PER_PART = 5000
# Sizes are read for at most this many files, since a cluster's file system takes minutes over a million.
_MOST_SIZES = 50_000
# To count all the images in a tar of tars would mean reading it.
_COUNTED_IN_TARS = 2

#: A class, a name for messages, and the encoded image.
Record = tuple[str, str, bytes]


@dataclass
class Part:
    """Images that are read together."""

    split: str
    #: Changes when they do.
    key: str
    #: Images per class.
    counts: Counter[str]
    read: Callable[[], Iterator[Record]]
    #: Where counting stops, if it does.
    counted_to: int = 0


def find(source: Path) -> list[Part]:
    prepared.require(source)
    try:
        parts = _find(source)
    except (OSError, tarfile.TarError, pa.ArrowException) as error:
        raise DataError(f"cannot read {source}: {error}") from error
    if not any(part.split == TRAIN for part in parts):
        raise DataError(
            f"found no training images in {source}: expected a folder of class folders, train/ and val/, "
            f"{_OFFICIAL[0]}, Kaggle's ILSVRC/, or train-*.parquet"
        )
    known = {name for part in parts if part.split == TRAIN for name in part.counts}
    if strangers := {name for part in parts for name in part.counts} - known:
        raise DataError(f"{source} has validation classes that training lacks, such as {min(strangers)}")
    return parts


def _find(source: Path) -> list[Part]:
    if source.name == _OFFICIAL[0]:
        return _official(source.parent)
    root = archives.unpacked(source)
    if root.is_file():
        return []
    # An archive usually wraps everything in one folder.
    while len(inside := entries(root)) == 1 and inside[0].is_dir() and inside[0].name != TRAIN:
        root = inside[0]
    base = next((path for path in (root / "ILSVRC/Data/CLS-LOC", root / "Data/CLS-LOC") if path.is_dir()), root)
    if (base / TRAIN).is_dir() and not any((base / TRAIN).glob("*.parquet")):
        validation = next((base / name for name in _VALIDATION_NAMES if (base / name).is_dir()), None)
        files = {
            TRAIN: _by_class(base / TRAIN),
            VALIDATION: _validation_files(validation) if validation else {},
        }
        return _file_parts(files)
    if (root / _OFFICIAL[0]).exists():
        return _official(root)
    tables = [
        path
        for pattern in ("*.parquet", "data/*.parquet", "train/*.parquet", "val*/*.parquet")
        for path in sorted(root.glob(pattern))
    ]
    return _parquet_parts(tables) if tables else _file_parts({TRAIN: _by_class(root)})


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not prepared.is_clutter(path.name))


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not os.path.basename(name).startswith(".")  # noqa: PTH119


def images_under(folder: Path) -> list[str]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not prepared.is_clutter(name)]
        found += [f"{parent}/{name}" for name in names if is_image(name)]
    return sorted(found)


def _by_class(folder: Path) -> dict[str, list[str]]:
    classes = {path.name: images_under(path) for path in entries(folder) if path.is_dir()}
    return {name: files for name, files in classes.items() if files}


def _validation_files(folder: Path) -> dict[str, list[str]]:
    classes = _by_class(folder)
    if classes and list(classes) != ["images"]:
        return classes
    classes, files = {}, images_under(folder)
    labels = _labels(folder) if files else {}
    for file in files:
        classes.setdefault(_label(labels, file), []).append(file)
    return dict(sorted(classes.items()))


def _label(labels: dict[str, str], file: str) -> str:
    if (stem := Path(file).stem) not in labels:
        raise DataError(f"{file} is not in the validation label file")
    return labels[stem]


def _labels(place: Path) -> dict[str, str]:
    """The class of each image of a flat validation set, by its name without the suffix."""
    for folder in [place, *place.parents][:5]:
        for name, separator in (("LOC_val_solution.csv", ","), ("val_annotations.txt", "\t")):
            if (folder / name).is_file():
                rows = (line.split(separator) for line in (folder / name).read_text(encoding="utf-8-sig").splitlines())
                return {Path(row[0]).stem: row[1].partition(" ")[0] for row in rows if len(row) > 1}
        if (folder / _OFFICIAL[2]).is_file():
            return _devkit_labels(folder / _OFFICIAL[2])
    raise DataError(
        f"the images in {place} are not in class folders, and no label file is beside them: add "
        f"LOC_val_solution.csv, val_annotations.txt or {_OFFICIAL[2]}, or move them away"
    )


def _devkit_labels(devkit: Path) -> dict[str, str]:
    from scipy.io import loadmat

    with tarfile.open(devkit) as tar:
        files = {Path(member.name).name: _content(tar, member) for member in tar if member.isfile()}
    synsets = loadmat(io.BytesIO(files["meta.mat"]), simplify_cells=True)["synsets"]
    names = {int(synset["ILSVRC2012_ID"]): synset["WNID"] for synset in synsets}
    truth = files["ILSVRC2012_validation_ground_truth.txt"].split()
    return {f"ILSVRC2012_val_{number:08}": names[int(label)] for number, label in enumerate(truth, 1)}


def _file_parts(splits: dict[str, dict[str, list[str]]]) -> list[Part]:
    def read(name: str, files: list[str]) -> Iterator[Record]:
        return ((name, file, Path(file).read_bytes()) for file in files)

    total = sum(len(files) for classes in splits.values() for files in classes.values())
    stride = 1 if total <= _MOST_SIZES else 64
    parts = []
    for split, classes in splits.items():
        for name, files in classes.items():
            for start in range(0, len(files), _FILES_PER_PART):
                chunk = files[start : start + _FILES_PER_PART]
                sizes = [Path(file).stat().st_size for file in chunk[::stride]]
                key = prepared.digest([split, name, [file.rpartition("/")[2] for file in chunk], sizes])
                parts.append(Part(split, key, Counter({name: len(chunk)}), functools.partial(read, name, chunk)))
    return parts


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member)
    return file.read() if file else b""


def _official(root: Path) -> list[Part]:
    train, validation = root / _OFFICIAL[0], root / _OFFICIAL[1]

    def read_class(member: tarfile.TarInfo) -> Iterator[Record]:
        with tarfile.open(train) as outer, tarfile.open(fileobj=outer.extractfile(member)) as inner:
            for image in sorted(filter(_is_image_member, inner), key=lambda image: image.name):
                yield Path(member.name).stem, f"{train}/{member.name}/{image.name}", _content(inner, image)

    def read_flat(name: str, images: list[tarfile.TarInfo]) -> Iterator[Record]:
        with tarfile.open(validation) as tar:
            yield from ((name, f"{validation}/{image.name}", _content(tar, image)) for image in images)

    parts = []
    with tarfile.open(train) as outer:
        for member in sorted(outer, key=lambda member: member.name):
            if member.name.endswith(".tar") and not prepared.is_clutter(member.name):
                with tarfile.open(fileobj=outer.extractfile(member)) as inner:
                    count = len(list(itertools.islice(filter(_is_image_member, inner), _COUNTED_IN_TARS)))
                counts = Counter({Path(member.name).stem: count})
                key = prepared.digest([member.name, member.size])
                parts.append(Part(TRAIN, key, counts, functools.partial(read_class, member), _COUNTED_IN_TARS))
    if validation.exists():
        labels, classes = _labels(validation), {}  # type: ignore[var-annotated]
        with tarfile.open(validation) as tar:
            for image in sorted(filter(_is_image_member, tar), key=lambda image: image.name):
                classes.setdefault(_label(labels, image.name), []).append(image)
        for name, images in sorted(classes.items()):
            key = prepared.digest([name, [(image.name, image.size) for image in images]])
            parts.append(
                Part(VALIDATION, key, Counter({name: len(images)}), functools.partial(read_flat, name, images))
            )
    return parts


def _is_image_member(member: tarfile.TarInfo) -> bool:
    return member.isfile() and is_image(member.name) and not prepared.is_clutter(member.name)


def _parquet_parts(tables: list[Path]) -> list[Part]:
    """Hugging Face's shards. A class is named by its number, which sorts as ImageNet's own names do."""

    def read(path: Path) -> Iterator[Record]:
        batches = pq.ParquetFile(path).iter_batches(256, columns=["image", "label"])
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            yield f"{row['label']:05}", f"{path} row {number}", row["image"]["bytes"] or b""

    parts = []
    for path in tables:
        named = path.name if path.name.startswith((TRAIN, "val", "test")) else path.parent.name
        if not named.startswith((TRAIN, "val")):
            continue
        file = pq.ParquetFile(path)
        if not {"image", "label"} <= set(file.schema_arrow.names):
            raise DataError(f"{path} needs the columns image and label, and has {', '.join(file.schema_arrow.names)}")
        labels = file.read(["label"])["label"].to_pylist()
        key = prepared.digest([path.name, path.stat().st_size, labels])
        split = TRAIN if named.startswith(TRAIN) else VALIDATION
        parts.append(Part(split, key, Counter(f"{label:05}" for label in labels), functools.partial(read, path)))
    return parts
