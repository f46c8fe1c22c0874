"""Randomness as a function of position, so that resuming or repacking a trial changes nothing."""

import contextlib
import hashlib
import random
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
#: Generators that someone's code keeps, by where they were found.
Held = Mapping[str, Any]
NONE: Held = MappingProxyType({})


def derive(*position: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(position).encode(), digest_size=7).digest())


def generator(*position: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive(*position))


def reseed(device: torch.device, *position: int | str, held: Held = NONE) -> None:
    """Seed torch's, NumPy's and Python's generators. `torch.manual_seed` is too slow for every step."""
    seed = derive(*position)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    # All three are Mersenne Twisters, which one seed would make alike.
    np.random.seed(seed >> 24)
    random.seed(seed + 1)
    for name, one in held.items():
        _seed(one, derive(name, *position))


def _seed(one: Any, seed: int) -> None:
    if isinstance(one, torch.Generator):
        one.manual_seed(seed)
    elif isinstance(one, np.random.Generator):
        one.bit_generator.state = type(one.bit_generator)(seed).state
    else:
        one.seed(seed >> 24)


def seed_new_generators() -> None:
    """Make `default_rng()` take its entropy from Python's generator. NumPy has no public way to do so."""
    np.random.bit_generator.randbits = random.getrandbits  # type: ignore[attr-defined]


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    """For seeding in a process that is someone else's: its generators are left as they were."""
    states = np.random.get_state(), random.getstate(), np.random.bit_generator.randbits  # type: ignore[attr-defined]
    seed_new_generators()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
        np.random.bit_generator.randbits = states[2]  # type: ignore[attr-defined]
