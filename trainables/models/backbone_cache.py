"""Where a backbone's weights wait for trials and for the saved model. It needs no torch."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.runtime.files import cache_folder

#: The name of a backbone's folder inside a saved model.
IN_MODEL = "backbone"


def timm_name(given: str) -> str:
    """timm's own name for what the hub calls `timm/NAME`."""
    return given.strip().removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def folder_of(settings: Mapping[str, Any]) -> Path:
    source = timm_name(settings["backbone"]), settings["pretrained"], str(settings["weights"])
    return cache_folder() / f"backbone-{hashlib.sha256(repr(source).encode()).hexdigest()[:16]}"


def carried(settings: Mapping[str, Any]) -> dict[str, Path]:
    """The folders that a model with these settings must hold, since its checkpoint lacks them."""
    frozen = settings.get("frozen") and {"backbone", "pretrained", "weights"} <= settings.keys()
    return {IN_MODEL: folder} if frozen and (folder := folder_of(settings)).is_dir() else {}
