"""What a saved model is given, turned into what its network was trained on, or refused."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from trainables.data.batch import Inputs
from trainables.data.shards import BAD_IMAGE
from trainables.errors import DataError
from trainables.task import Task


class UnreadableImage(DataError, ValueError):
    """Bad data to a command, and a bad value to a caller of the model."""


def read_inputs(given: Any, task: Task, example: Inputs | None) -> Inputs:
    """`example` is a training batch with no rows, where the checkpoint has one."""
    if isinstance(example, dict):
        if not (isinstance(given, Mapping) or hasattr(given, "columns")) or example.keys() - set(given):
            raise ValueError(f"this model takes a mapping of {', '.join(example)}")
        return {name: _like(_numbers(given[name]), one, f"the input {name!r}") for name, one in example.items()}
    given = given.to_numpy() if hasattr(given, "to_numpy") else given
    items = [given] if isinstance(given, str | os.PathLike | Image.Image) else given
    if isinstance(items, np.ndarray) and items.dtype.kind in "OU":
        items = items.ravel().tolist() if items.size and isinstance(items.flat[0], str) else items.tolist()
    if not len(items):
        raise ValueError("there are no inputs")
    if isinstance(items[0], str | os.PathLike | Image.Image):
        return _read_images(items, task)
    batch = _numbers(items)
    if type(task).read_image is not Task.read_image:
        return _image_batch(batch, task, example)
    return batch if example is None else _like(batch, example, "the input")


def _read_images(items: Any, task: Task) -> Tensor:
    """A PIL image goes through a lossless file, to be treated exactly as a file is."""
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        for item in items:
            if isinstance(item, Image.Image):
                lossless = item if item.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else item.convert("RGB")
                lossless.save(file := Path(scratch, "image.png"), compress_level=0, exif=item.getexif())
                item = file
            try:
                found.append(task.read_image(Path(item)))
            except FileNotFoundError:
                raise
            except BAD_IMAGE as error:
                reason = "it is in no format that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
                raise UnreadableImage(f"{item} cannot be read as an image: {reason}") from error
    return torch.stack(found)


def _numbers(given: Any) -> Tensor:
    if isinstance(given, Tensor):
        return given.detach().cpu()
    return torch.tensor(np.array([np.asarray(row) for row in given]))


def _like(batch: Tensor, example: Tensor, name: str) -> Tensor:
    if batch.dim() != example.dim():
        raise ValueError(f"{name} has shape {tuple(batch.shape)}, and training had (n, {_sizes(example)})")
    if example.is_floating_point() and batch.dtype == torch.uint8 and batch.dim() > 2:
        raise ValueError(f"{name} holds bytes, and training had {example.dtype}: scale it as the task's data was")
    converted = batch.to(example.dtype)
    if not example.is_floating_point() and not torch.equal(converted.to(batch.dtype), batch):
        raise ValueError(f"{name} holds values that {example.dtype}, as in training, cannot")
    return converted


def _image_batch(batch: Tensor, task: Task, example: Tensor | None) -> Tensor:
    """Bytes that are not shaped like a training batch are pictures, height × width × channels as NumPy has them."""
    if batch.dtype == torch.uint8 and batch.dim() in (3, 4):
        shape = _read_images([Image.new("RGB", (64, 64))], task).shape if example is None else example.shape
        if batch.shape[1:] != shape[1:] and (batch.shape[-1] in (1, 3, 4)) == (batch.dim() == 4):
            return _read_images([Image.fromarray(picture.squeeze(-1).numpy()) for picture in batch], task)
    if not task.is_built_in():
        return batch if example is None else _like(batch, example, "the input")
    # The built-in networks take values from 0 to 255, and normalise them themselves.
    if batch.dim() != 4 or (example is not None and batch.shape[1] != example.shape[1]):
        raise ValueError(
            f"give image files, PIL images, or a batch of n × channels × height × width, not {tuple(batch.shape)}"
        )
    if batch.dtype != torch.uint8 and not (batch.min() >= 0 and 1 < batch.max() < 256):
        raise ValueError(
            f"these values run from {batch.min():.3g} to {batch.max():.3g}, as after ToTensor() or Normalize(), and "
            "the model takes 0 to 255: give it the PIL images, their files, or their bytes"
        )
    return batch if batch.dtype == torch.uint8 else batch.float()


def _sizes(example: Tensor) -> str:
    return ", ".join(map(str, example.shape[1:]))
