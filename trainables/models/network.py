"""A feature extractor φ followed by a linear head W."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from trainables.data.batch import Inputs, each, pieces, tensors_of
from trainables.errors import TaskError


class Form(NamedTuple):
    """How a network takes its inputs."""

    #: Much the faster for convolutions, but code that calls `view` on their output cannot take it.
    channels_last: bool = True
    #: Whether floating inputs are cast to the weights' type, as NumPy's float64 needs.
    casts: bool = False


class Network(nn.Module):
    def __init__(self, features: nn.Module, head: nn.Linear, half: torch.dtype | None = None) -> None:
        super().__init__()
        if not isinstance(features, nn.Module):
            raise TaskError(f"features() gave a {type(features).__name__}: return an nn.Module")
        if not isinstance(head, nn.Linear):
            raise TaskError(
                f"head() gave a {type(head).__name__}: return the last nn.Linear alone. Earlier layers belong in "
                "features(), and a softmax or a sigmoid is part of the loss"
            )
        self.features = features
        self.head = head
        self.half_dtype = half
        self.form = Form(channels_last=False)
        self._frozen = list(_left_in_eval_mode(features))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._frozen:
            module.eval()
        return self

    def take_form(self, form: Form) -> None:
        if any(map(_breaks_channels_last, self.modules())):
            form = form._replace(channels_last=False)
        if form.channels_last != self.form.channels_last:
            layout = torch.channels_last if form.channels_last else torch.contiguous_format
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d) and not nn.parameter.is_lazy(layer.weight):
                    layer.weight.data = layer.weight.data.clone(memory_format=layout)
        self.form = form

    @torch.no_grad()
    def find_form(self, inputs: Inputs, head: bool = True) -> Tensor:
        """Take the first form in which the network runs, and return its outputs. Lazy layers get their sizes."""
        mode, errors = self.training, []
        self.eval()
        for form in (Form(), Form(False), Form(True, True), Form(False, True)):
            self.take_form(form)
            try:
                outputs = self.embed(each(Tensor.clone, inputs))
                outputs = self.head(outputs) if head else outputs
            except RuntimeError as error:
                errors.append(error)
            else:
                self.train(mode)
                return outputs
        raise errors[-1]

    def embed(self, inputs: Inputs, exact: bool = False) -> Tensor:
        """φ, returned in full precision. `exact` also computes it so."""
        if self.form.casts:
            inputs = each(lambda part: part.to(self.head.weight.dtype) if part.is_floating_point() else part, inputs)
        if exact or self.half_dtype is None:
            return _checked(self.features(inputs))
        with torch.autocast(tensors_of(inputs)[0].device.type, self.half_dtype):
            return _checked(self.features(inputs)).float()

    def forward(self, inputs: Inputs, exact: bool = False) -> tuple[Tensor, Tensor]:
        features = self.embed(inputs, exact)
        return features, self.head(features)

    def embed_all(self, inputs: Inputs, batch_size: int) -> Tensor:
        # A first layer may work in place.
        return torch.cat([self.embed(each(Tensor.clone, piece)) for piece in pieces(inputs, batch_size)])

    def decays(self, name: str) -> bool:
        """Whether weight decay applies: never to W, nor to the biases and gains that scale φ."""
        return name.startswith("features.") and self.get_parameter(name).dim() > 1


def _breaks_channels_last(layer: nn.Module) -> bool:
    """oneDNN writes past its buffer for such a layer's gradient: https://github.com/uxlfoundation/oneDNN/issues/6035."""
    if not isinstance(layer, nn.Conv2d) or not layer.weight.is_cpu:
        return False
    return layer.kernel_size == (1, 1) and max(layer.stride) > 1 and layer.in_channels < 16 * layer.groups


def _checked(features: object) -> Tensor:
    if not isinstance(features, Tensor):
        raise TaskError(
            f"the module from features() returned a {type(features).__name__}: wrap it in one that returns a tensor"
        )
    return features


def _left_in_eval_mode(module: nn.Module, arrived: bool = False) -> Iterator[nn.Module]:
    """The parts that were put in eval mode on purpose: those that are frozen, and layers that were singled out.

    A whole trainable model in eval mode has merely `arrived` so, as Hugging Face's do.
    """
    parts = list(module.children())
    if not module.training:
        trainable = [value.requires_grad for value in module.parameters()]
        if (trainable and not any(trainable)) or not (arrived or (parts and any(trainable))):
            yield module
            return
    for part in parts:
        yield from _left_in_eval_mode(part, not module.training)
