"""Refuse splits that share examples, on which a score would flatter."""

import itertools
import math

import torch
from torch import Tensor

from trainables.data.batch import Inputs, tensors_of
from trainables.errors import TaskError
from trainables.runtime import seeds
from trainables.runtime.hardware import CPU
from trainables.task import DatasetTask, Split, TensorTask

# Rows are compared by this many of their bytes, and a Dataset by this many examples of each split.
_BYTES, _SAMPLE = 1024, 512
# Real data has a few duplicates.
_TOLERATED = 0.02


def check_splits(task: TensorTask | DatasetTask, splits: list[Split]) -> None:
    found = {split: _fingerprints(task, split) for split in splits}
    for first, second in itertools.combinations(splits, 2):
        (known, sampled), (others, _) = found[first], found[second]
        # Inputs with few possible values repeat by chance, and as often within a split as across two.
        counts = known.unique(return_counts=True)[1]
        by_chance = len(others) * int(counts[counts > 1].sum()) / len(known)
        excess = int(torch.isin(others, known).sum()) - by_chance
        if excess > max(4 * math.sqrt(2 * by_chance + 0.5), _TOLERATED * sampled * len(others)):
            raise TaskError(
                f"about {min(1, excess / sampled / len(others)):.0%} of the {second} examples are also in the {first} "
                "split, so their score would be too good. Random draws differ for each split: cut the data with a "
                "generator that has a fixed seed. If the splits are meant to share examples, set splits_overlap = True"
            )


def _fingerprints(task: TensorTask | DatasetTask, split: Split) -> tuple[Tensor, float]:
    """A number for each example, and the share of the split that they cover."""
    if isinstance(task, TensorTask):
        return _hashed(task.tensors(split)[0]), 1.0
    examples = task.split_examples(split)
    chosen = torch.randperm(len(examples), generator=seeds.generator(split))[:_SAMPLE].tolist()
    # Under one seed, an example is augmented alike wherever it is.
    batches = examples.load(((0, [index]) for index in chosen), 0, CPU)
    return torch.cat([_hashed(inputs) for inputs, _ in batches]), len(chosen) / len(examples)


def _hashed(inputs: Inputs) -> Tensor:
    total = torch.tensor(0)
    for number, part in enumerate(tensors_of(inputs)):
        part = part.reshape(len(part), -1)
        stride = math.ceil(part.shape[1] * part.element_size() / _BYTES)
        chunks = [chunk[:, ::stride].cpu().contiguous().view(torch.uint8) for chunk in part.split(8192)]
        factors = torch.randint(2**40, chunks[0].shape[1:], generator=seeds.generator("hash", number))
        total = total + torch.cat([(chunk * factors).sum(1) for chunk in chunks])
    return total
