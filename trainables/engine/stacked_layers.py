"""Layers of a convolutional network that need help under `vmap`, to be as fast as they are alone, or to agree."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainables.models.network import Network


class _ByChannel(torch.autograd.Function):
    """Applies a function that treats channels apart to all members as further channels, last in memory."""

    @staticmethod
    def forward(images: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        return function(images)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dimensions: tuple, images: Tensor, function: Callable[[Tensor], Tensor]) -> tuple[Tensor, int]:
        joined = images.movedim(dimensions[0], 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        return function(joined).unflatten(1, (info.batch_size, -1)), 1


class _Convolution(torch.autograd.Function):
    """One grouped convolution for all members. Its output is laid out as pooling wants it, which spares the copies."""

    @staticmethod
    def forward(images: Tensor, weight: Tensor, bias: Tensor | None, options: tuple) -> Tensor:
        return functional.conv2d(images, weight, bias, *options)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(
        info: Any, dimensions: tuple, images: Tensor, weight: Tensor, bias: Tensor | None, options: tuple
    ) -> tuple[Tensor, int]:
        def joined(value: Tensor, dimension: int | None, place: int) -> Tensor:
            if dimension is None:
                value, dimension = value.expand(info.batch_size, *value.shape), 0
            value = value.movedim(dimension, place).flatten(place, place + 1)
            return value.to(memory_format=torch.channels_last) if value.dim() == 4 else value

        stride, padding, dilation, groups = options
        if dimensions[0] is not None or groups > 1:
            images, groups = joined(images, dimensions[0], 1), groups * info.batch_size
        bias = bias if bias is None else joined(bias, dimensions[2], 0)
        outputs = functional.conv2d(images, joined(weight, dimensions[1], 0), bias, stride, padding, dilation, groups)
        return outputs.contiguous(memory_format=torch.channels_last).unflatten(1, (info.batch_size, -1)), 1


def pool_first(network: Network) -> None:
    """In a sequence, nothing but the pooling sees a ReLU's output, so the two can change places outright."""
    for sequence in [module for module in network.modules() if type(module) is nn.Sequential]:
        for place, (first, second) in enumerate(itertools.pairwise(list(sequence))):
            if type(first) is nn.ReLU and type(second) is nn.MaxPool2d:
                sequence[place], sequence[place + 1] = second, nn.ReLU()


class StackedLayers(TorchFunctionMode):
    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last
        #: The output of the ReLU that was the last call, and its input.
        self.rectified: tuple[Tensor, Tensor] | None = None

    @classmethod
    def for_network(cls, network: Network) -> contextlib.AbstractContextManager:
        convolves = any(isinstance(layer, nn.Conv2d) for layer in network.modules())
        return cls(network.form.channels_last) if convolves else contextlib.nullcontext()

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs, rectified, self.rectified = kwargs or {}, self.rectified, None
        if self.channels_last and args and isinstance(args[0], Tensor) and args[0].dim() == 4:
            images, *rest = args
            if function is functional.conv2d and len(rest) == 6:
                return _Convolution.apply(images, rest[0], rest[1], tuple(rest[2:]))
            if function in (functional.relu, torch.relu, Tensor.relu) and not any((*rest, *kwargs.values())):
                self.rectified = function(images), images
                return self.rectified[0]
            if function is functional.max_pool2d:
                # Pooling commutes with ReLU, whose backward pass then has a quarter of the work.
                before = rectified[1] if rectified and rectified[0] is images else images
                pooled = _ByChannel.apply(before, lambda joined: function(joined, *rest, **kwargs))
                return pooled if before is images else pooled.relu()
            if function is functional.dropout:
                # A mask is drawn in the order of memory, which is channels last in a lone network.
                ones = torch.ones(images.shape, dtype=images.dtype, device=images.device)
                mask = function(ones.permute(0, 2, 3, 1).contiguous(), *rest, **kwargs)
                return images * mask.permute(0, 3, 1, 2)
        return function(*args, **kwargs)
