"""torchvision's residual networks as feature extractors. It is imported late: that takes seconds."""

from collections import OrderedDict

from torch import Tensor, nn

from trainables.models.convnet import Pixels, block

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def width(depth: int) -> int:
    return 2048 if depth >= 50 else 512


def _drop_last_norm(residual: nn.Module) -> None:
    setattr(residual, "bn3" if hasattr(residual, "bn3") else "bn2", nn.Identity())


def for_imagenet(depth: int, last_norm: bool = True) -> nn.Sequential:
    from torchvision.models import get_model

    # Each block starts as the identity, which lets a high rate train from the first steps.
    trunk = get_model(f"resnet{depth}", zero_init_residual=True, num_classes=1)
    trunk.fc = nn.Identity()
    if not last_norm:
        _drop_last_norm(trunk.layer4[-1])
    return nn.Sequential(OrderedDict(pixels=Pixels(_MEAN, _DEVIATION), trunk=trunk))


class _Shortcut(nn.Conv2d):
    """A stride of 2 by slicing, which is safe channels last however few the channels are."""

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images[..., ::2, ::2])


def for_cifar(filters: int, last_norm: bool) -> nn.Sequential:
    """ResNet-20: three stages of three blocks, each stage twice as wide as the last."""
    from torchvision.models.resnet import BasicBlock

    layers = [
        Pixels(_MEAN, _DEVIATION),
        nn.Conv2d(3, filters, 3, padding=1, bias=False),
        nn.BatchNorm2d(filters),
        nn.ReLU(),
    ]
    layers += [BasicBlock(filters, filters) for _ in range(3)]
    for narrow, wide in ((filters, 2 * filters), (2 * filters, 4 * filters)):
        shortcut = nn.Sequential(_Shortcut(narrow, wide, 1, bias=False), nn.BatchNorm2d(wide))
        layers += [BasicBlock(narrow, wide, 2, shortcut), BasicBlock(wide, wide), BasicBlock(wide, wide)]
    if not last_norm:
        _drop_last_norm(layers[-1])
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def for_omniglot(filters: int, last_norm: bool) -> nn.Sequential:
    """Nine convolutions. Each stage pools before its residual block, which then costs a quarter as much."""
    from torchvision.models.resnet import BasicBlock

    layers: list[nn.Module] = [Pixels()]
    for narrow, wide in ((1, filters), (filters, 2 * filters), (2 * filters, 4 * filters)):
        layers += [*block(narrow, wide, round_up=True), BasicBlock(wide, wide)]
    if not last_norm:
        _drop_last_norm(layers[-1])
    # A 2 × 2 grid, where a global average would lose which part of the drawing holds which stroke.
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten())
