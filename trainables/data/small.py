"""MNIST and CIFAR-10, from their official files or class folders to one Parquet file of pixels."""

import gzip
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from trainables.data import archives, layouts, prepared, shards
from trainables.errors import DataError

SHAPES = {"mnist": (1, 28, 28), "cifar10": (3, 32, 32)}
#: Whether the images are the official test set, their pixels as rows, and their labels.
Chunk = tuple[bool, np.ndarray, np.ndarray]


def load(source: Path, kind: str) -> tuple[Tensor, Tensor, Tensor, str]:
    """Images, labels, whether each is of the official test set, and the fingerprint."""
    table, fingerprint = prepared.load_table(source, kind, _files, lambda out: prepare(source, out, kind))
    pixels = np.frombuffer(b"".join(table["pixels"].to_pylist()), np.uint8).reshape(-1, *SHAPES[kind])
    labels, test = (torch.tensor(table[name].to_numpy()) for name in ("label", "test"))
    return torch.tensor(pixels), labels, test, fingerprint


def prepare(source: Path, out: Path, kind: str) -> prepared.Manifest:
    prepared.require(source)
    root = archives.unpacked(source)
    try:
        chunks = list(_mnist(root) if kind == "mnist" else _cifar(root)) or list(_class_folders(root, kind))
    except (OSError, EOFError, ValueError, KeyError, pickle.UnpicklingError) as error:
        raise DataError(f"{source} has a damaged {kind} file ({error}): download it again") from error
    chunks.sort(key=lambda chunk: chunk[0])
    columns = {
        "test": [test for test, _, labels in chunks for _ in labels],
        "label": [int(label) for _, _, labels in chunks for label in labels],
        "pixels": [row.tobytes() for _, pixels, _ in chunks for row in pixels],
    }
    return prepared.save_table(out, kind, pa.table(columns), prepared.digest(columns.values()))


def _files(source: Path) -> list[Path]:
    found = [source] if source.is_file() else sorted(source.rglob("*"))
    return [path for path in found if path.is_file() and not prepared.is_clutter(str(path.relative_to(source)))]


def _mnist(root: Path) -> Iterator[Chunk]:
    def read(path: Path, header: int) -> np.ndarray:
        content = path.read_bytes()
        return np.frombuffer(gzip.decompress(content) if path.suffix == ".gz" else content, np.uint8, offset=header)

    files = _files(root)
    for part in ("train", "t10k"):
        images, labels = (
            [path for path in files if path.name.startswith(f"{part}-{what}")] for what in ("images", "labels")
        )
        if images and not labels:
            raise DataError(f"{images[0]} has no {part}-labels file beside it")
        if images:
            targets = read(labels[0], 8)
            yield part == "t10k", read(images[0], 16).reshape(len(targets), 28 * 28), targets


class _ArraysOnly(pickle.Unpickler):
    """CIFAR's Python version is a pickle, which could otherwise run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not an array")


def _cifar(root: Path) -> Iterator[Chunk]:
    files = _files(root)
    batches = {path.stem: path for path in files if path.name.startswith(("data_batch_", "test_batch"))}
    for name, path in batches.items():
        if path.suffix == ".bin":
            rows = np.fromfile(path, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            yield name == "test_batch", rows[:, 1:], rows[:, 0]
        else:
            with path.open("rb") as file:
                batch = _ArraysOnly(file, encoding="latin1").load()
            yield name == "test_batch", batch["data"], np.array(batch["labels"])
    # A folder that holds only the archive.
    if not batches and root.is_dir() and len(files) == 1 and (inner := archives.unpacked(files[0])) != files[0]:
        yield from list(_cifar(inner)) or _class_folders(inner, "cifar10")


def pixels(encoded: bytes, kind: str) -> np.ndarray:
    channels, side, _ = SHAPES[kind]
    image = shards.open_image(encoded).convert("L" if channels == 1 else "RGB").resize((side, side))
    return np.array(image).reshape(side, side, channels).transpose(2, 0, 1)


def _class_folders(root: Path, kind: str) -> Iterator[Chunk]:
    parts = layouts.find(root)
    classes = sorted({name for part in parts for name in part.counts})
    for part in parts:
        rows, labels = [], []
        for name, origin, encoded in part.read():
            try:
                rows.append(pixels(encoded, kind).ravel())
            except shards.BAD_IMAGE as error:
                raise DataError(f"{origin} cannot be read ({error}): replace or remove it") from error
            labels.append(classes.index(name))
        yield part.split == layouts.VALIDATION, np.stack(rows), np.array(labels)
