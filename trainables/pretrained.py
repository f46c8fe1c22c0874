"""Loads a winner for MLflow, which calls `_load_pyfunc` by that name."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables import oneshot
from trainables.data import examples
from trainables.data.batch import pieces, rows
from trainables.data.model_inputs import read_inputs
from trainables.engine import checkpoint
from trainables.engine.registry import load_task
from trainables.models.network import Network
from trainables.runtime import ownership, reachable, seeds
from trainables.runtime.hardware import CPU
from trainables.settings import Settings
from trainables.task import Task
from trainables.tasks.images import Images

OUTPUTS = ("embedding", "prediction", "probabilities", "scores")
# Image files are decoded this many at a time, so that any number fits in memory.
_READ_AT_ONCE = 256


class Winner:
    def __init__(self, folder: Path, import_path: str | None = None) -> None:
        """`import_path` holds the user's modules, which are used whatever this process has imported."""
        recipe = json.loads((folder / "recipe.json").read_bytes())
        state = checkpoint.load(folder / "weights.pt")[recipe["trial"]]
        weights, self.facts = state["network"], state.get("facts", {})
        # Whatever the code draws and keeps outside its state dict, it must draw as it did in training.
        with seeds.borrowed(), ownership.fresh_imports():
            seeds.reseed(CPU.device, "import")
            task_type = load_task(recipe["task"], import_path)
            settings = task_type.settings_type.from_plain(recipe["settings"])
            seeds.reseed(CPU.device, "task")
            self.task = task = task_type(settings, CPU)
            task.held_generators = reachable.generators(task, (Settings,))
            # A head's size may come from the data, which is not here.
            outputs, width = weights.get("head.weight", torch.empty(0, 0)).shape
            frozen = task.saved_backbone(folder, width) if isinstance(task, Images) and task.settings.frozen else None
            task.reseed(settings.initial_seed, "weights")
            features = task.features()
            plain = self.facts.get("plain_head", task.is_built_in())
            head = (
                nn.Linear(width, outputs, "head.bias" in weights, dtype=weights["head.weight"].dtype)
                if plain
                else task.head()
            )
        self.network = Network(features, head).eval()
        self.network.load_state_dict(weights)
        if frozen is not None:
            # Training began from this backbone's embeddings, and the model begins from images.
            self.network.features = nn.Sequential(frozen, features).eval()
            self.facts["inputs"] = torch.zeros(0, 3, *[task.settings.image_size] * 2, dtype=torch.uint8)

    @property
    def reads_images(self) -> bool:
        return type(self.task).read_image is not Task.read_image

    @torch.no_grad()
    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """docs/winner.md lists the inputs and the outputs."""
        output = (params or {}).get("output", OUTPUTS[0])
        if output not in OUTPUTS:
            raise ValueError(f"output is one of {', '.join(OUTPUTS)}, not {output!r}")
        if folder := (params or {}).get("examples"):
            return self._classified(model_input, examples.by_class(Path(folder).expanduser()), output)
        features = self.embed(model_input)
        return (features if output == "embedding" else self._predicted(features, output)).numpy()

    @torch.no_grad()
    def embed(self, given: Any) -> Tensor:
        if isinstance(given, list) and len(given) > _READ_AT_ONCE and isinstance(given[0], str | Path):
            return torch.cat([self.embed(given[at : at + _READ_AT_ONCE]) for at in range(0, len(given), _READ_AT_ONCE)])
        inputs = read_inputs(given, self.task, self.facts.get("inputs"))
        self.network.find_form(rows(inputs, slice(1)), head=False)
        return torch.cat([self.network.embed(piece) for piece in pieces(inputs, 64)])

    def distances(self, given: Any, classes: dict[str, list[str]]) -> Tensor:
        """From each input to the mean of each class's example files, measured as in the sweep's episodes."""
        labels = torch.tensor([label for label, files in enumerate(classes.values()) for _ in files])
        known = self.embed([file for files in classes.values() for file in files]).flatten(1)
        distance: oneshot.Distance = getattr(self.task.settings, "distance", "l2")
        return oneshot.distances(self.embed(given).flatten(1), known, labels, distance)

    def _classified(self, given: Any, classes: dict[str, list[str]], output: str) -> np.ndarray:
        if output == "probabilities":
            raise ValueError(
                "the nearest of a few examples gives no probabilities: ask for the prediction or the scores"
            )
        distances = self.distances(given, classes).float().numpy()
        return -distances if output == "scores" else np.array(list(classes))[distances.argmin(-1)]

    def _predicted(self, features: Tensor, output: str) -> Tensor:
        head = self.network.head
        # Outside training, an extractor may add further features after those that the head knows.
        scores = head(features[..., : head.in_features])
        binary = head.out_features == 1
        if output == "scores" or (output == "prediction" and self.facts.get("targets") == "numbers"):
            return scores
        if self.facts.get("targets") != "classes":
            raise ValueError(f"this model is not known to be a classifier, so it has no {output}: ask for its scores")
        if output == "prediction":
            return (scores[..., 0] > 0).long() if binary else scores.argmax(-1)
        return torch.cat([-scores, scores], -1).sigmoid() if binary else scores.softmax(-1)

    def get_raw_model(self) -> nn.Module:
        return self.network.features


def _load_pyfunc(path: str) -> Winner:
    code = Path(path).resolve().parents[1] / "code"
    # MLflow has put it first, where it would hide the user's own modules from all later imports.
    sys.path.sort(key=lambda entry: Path(entry).resolve() == code)
    return Winner(Path(path), str(code))
