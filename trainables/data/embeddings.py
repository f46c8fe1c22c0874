"""A frozen backbone's embeddings, made once in the cache by however many processes want them."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.data import prepared
from trainables.errors import DataError
from trainables.runtime.files import cache_folder, replacing

_SMALLEST_PIECE, _MOST_PIECES = 64, 256
_FILE = "embeddings.npy"


def cached(identity: str, splits: list[Tensor], embed: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """What `embed` gives for the rows of each split. `identity` names the images, their crop and the backbone."""
    home = cache_folder() / f"embeddings-{identity}"
    pieces = [
        {
            home / prepared.digest(piece.tolist()): piece
            for piece in rows.split(max(_SMALLEST_PIECE, math.ceil(len(rows) / _MOST_PIECES)))
        }
        for rows in splits
    ]
    # A folder that exists has been taken by another process, so the work is shared. That process may have died.
    for patient in (False, True):
        for folder, rows in (item for split in pieces for item in split.items()):
            if not (folder / _FILE if patient else folder).exists():
                _fill(folder, rows, embed)
    return [torch.cat([_read(folder / _FILE) for folder in split]) for split in pieces]


def _fill(folder: Path, rows: Tensor, embed: Callable[[Tensor], Tensor]) -> None:
    with prepared.locked(folder):
        if not (folder / _FILE).exists():
            found = embed(rows).cpu().numpy()
            with replacing(folder / _FILE) as draft, draft.open("wb") as file:
                np.save(file, found)


def _read(path: Path) -> Tensor:
    try:
        return torch.from_numpy(np.load(path))
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"cannot read {path}: {error}. Remove its folder, and it is made again") from error
