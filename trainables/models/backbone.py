"""Any of timm's networks as a feature extractor. timm is imported late: that takes seconds."""

import difflib
import hashlib
import logging
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainables.data import prepared
from trainables.engine import checkpoint
from trainables.errors import DataError
from trainables.models import backbone_cache
from trainables.models.convnet import Pixels
from trainables.runtime import seeds
from trainables.runtime.files import cache_folder
from trainables.runtime.hardware import CPU
from trainables.settings import Settings, setting

_KIND, _WEIGHTS = "backbone", "weights.pt"
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(Settings):
    backbone: str = setting("resnet18", "Any of timm's networks, such as resnet50 or timm/resnet50.a1_in1k")
    pretrained: bool = setting(True, "Start from the backbone's published weights, and not from random ones")
    weights: Path | None = setting(None, "A file of the backbone's weights, to use in place of the published ones")
    frozen: bool = setting(False, "Leave the backbone as it is, and train only a projection of its embeddings")


def configuration(given: str) -> Any:
    """timm's description of a backbone and of its published weights."""
    import timm

    name = backbone_cache.timm_name(given)
    if timm.is_model(name):
        try:
            return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError:
            known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    else:
        known = timm.list_models()
        name = name.partition(".")[0]
    near = difflib.get_close_matches(name.lower(), known, 3, 0.5)
    raise DataError(
        f"timm {timm.__version__} has no backbone called {given!r}: "
        + (f"set settings.backbone to one such as {', '.join(near)}. " if near else "change settings.backbone. ")
        + "`timm.list_pretrained()` lists them all"
    )


def build(given: str, size: int | None, state: dict[str, Tensor] | None = None) -> nn.Sequential:
    """From images as bytes to embeddings. Without `size`, it takes that of its published weights."""
    import timm

    described, options = configuration(given), {}
    if resized := size and described.fixed_input_size and (size, size) != described.input_size[1:]:
        # timm's own loader resamples a transformer's position embeddings.
        options = {"img_size": size, "pretrained": bool(state), "pretrained_cfg_overlay": {"state_dict": state}}
    trunk = timm.create_model(backbone_cache.timm_name(given), num_classes=0, **options)
    if state and not resized:
        trunk.load_state_dict(state)
    return nn.Sequential(OrderedDict(pixels=Pixels(described.mean, described.std), trunk=trunk))


def width(given: str, size: int, state: dict[str, Tensor] | None = None) -> int:
    """The length of an embedding, found by trying."""
    try:
        with torch.no_grad(), seeds.borrowed():
            (_, length) = build(given, size, state).eval()(torch.zeros(1, 3, size, size, dtype=torch.uint8)).shape
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise DataError(
            f"{given} cannot embed images of {size} px ({_first_line(error)}): "
            f"set settings.image_size={configuration(given).input_size[-1]}, the size that it was made for"
        ) from error
    return length


class Stored:
    """A backbone's starting weights in a folder of their own, so that trials need no network."""

    def __init__(self, folder: Path) -> None:
        if not (manifest := prepared.read_manifest(folder, _KIND)):
            raise DataError(f"{folder} lacks the backbone's weights: run the sweep's command again")
        self.folder = folder
        #: timm's full name for it, and a digest of its weights.
        self.name, self.fingerprint = manifest["name"], manifest["fingerprint"]

    @classmethod
    def fetch(cls, settings: BackboneSettings) -> "Stored":
        """From the cache, where they are put if need be."""
        if settings.weights and not settings.weights.is_file():
            raise DataError(f"settings.weights: there is no file {settings.weights}")
        folder, stamp = backbone_cache.folder_of(vars(settings)), prepared.stamp(filter(None, [settings.weights]))
        with prepared.locked(folder):
            if (prepared.read_manifest(folder, _KIND) or {}).get("stamp") != stamp:
                name, state = _starting_state(settings)
                checkpoint.save(folder / _WEIGHTS, {_KIND: state})
                prepared.write_manifest(folder, _KIND, name=name, stamp=stamp, fingerprint=_digest(state))
        return cls(folder)

    def state(self) -> dict[str, Tensor]:
        try:
            return checkpoint.load(self.folder / _WEIGHTS)[_KIND]
        except Exception as error:
            raise DataError(
                f"cannot read {self.folder / _WEIGHTS}: remove its folder, and run the sweep's command again"
            ) from error


def _starting_state(settings: BackboneSettings) -> tuple[str, dict[str, Tensor]]:
    import timm

    described = configuration(settings.backbone)
    name = backbone_cache.timm_name(settings.backbone).partition(".")[0] + f".{described.tag}" * bool(described.tag)
    if settings.weights or not settings.pretrained:
        with seeds.borrowed():
            seeds.reseed(CPU.device, "backbone")
            state = timm.create_model(name, num_classes=0).state_dict()
        return name, _read(settings.weights, name, state) if settings.weights else state
    if not described.has_weights:
        raise DataError(f"{name} has no published weights: set settings.pretrained=false, or give settings.weights")
    log.warning("Fetching the weights of %s", name)
    try:
        return name, timm.create_model(name, pretrained=True, num_classes=0).state_dict()
    except Exception as error:
        raise DataError(
            f"the weights of {name} could not be fetched from {described.hf_hub_id or described.url} "
            f"({_first_line(error)}). Run this once where the network is reachable, with --dry-run and the same cache "
            f"({cache_folder()}); or download the file elsewhere and give it as settings.weights; "
            "or set settings.pretrained=false"
        ) from error


def _read(file: Path, name: str, like: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of a file that the backbone has, which leaves out a classifier."""
    import timm

    try:
        found = timm.models.load_state_dict(str(file), weights_only=True)
        misfits = [key for key, value in like.items() if key not in found or found[key].shape != value.shape]
    except Exception as error:
        raise DataError(f"settings.weights: {file} is neither safetensors nor a state dict of plain tensors") from error
    # Older files lack these counters, which change no output.
    misfits = [key for key in misfits if not key.endswith("num_batches_tracked")]
    body = {key.partition(".")[0] for key in like} - {"head"}
    misfits += [key for key in found if key not in like and key.partition(".")[0] in body]
    if misfits:
        raise DataError(
            f"settings.weights do not fit {name}: {len(misfits)} tensors differ, such as {misfits[0]}. "
            "Set settings.backbone to the network that they are for"
        )
    return {key: found.get(key, value).to(value.dtype) for key, value in like.items()}


def _digest(state: dict[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for value in state.values():
        hashed.update(value.contiguous().numpy().tobytes())
    return hashed.hexdigest()[:16]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
