"""Loads a winner for MLflow, which calls `_load_pyfunc` by that name."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables.data.batch import pieces, rows
from trainables.data.model_inputs import read_inputs
from trainables.engine import checkpoint
from trainables.engine.registry import load_task
from trainables.models.network import Network
from trainables.runtime import reachable, seeds
from trainables.runtime.hardware import CPU
from trainables.settings import Settings

OUTPUTS = ("embedding", "prediction", "probabilities", "scores")


class Winner:
    def __init__(self, folder: Path) -> None:
        recipe = json.loads((folder / "recipe.json").read_bytes())
        state = checkpoint.load(folder / "weights.pt")[recipe["trial"]]
        weights, self.facts = state["network"], state.get("facts", {})
        # Whatever the code draws and keeps outside its state dict, it must draw as it did in training.
        with seeds.borrowed():
            seeds.reseed(CPU.device, "import")
            task_type = load_task(recipe["task"])
            settings = task_type.settings_type.from_plain(recipe["settings"])
            seeds.reseed(CPU.device, "task")
            self.task = task = task_type(settings, CPU)
            task.held_generators = reachable.generators(task, (Settings,))
            task.reseed(settings.initial_seed, "weights")
            features = task.features()
            # A head's size may come from the data, which is not here.
            outputs, width = weights.get("head.weight", torch.empty(0, 0)).shape
            plain = self.facts.get("plain_head", task.is_built_in())
            head = (
                nn.Linear(width, outputs, "head.bias" in weights, dtype=weights["head.weight"].dtype)
                if plain
                else task.head()
            )
        self.network = Network(features, head).eval()
        self.network.load_state_dict(weights)

    @torch.no_grad()
    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        """docs/winner.md lists the inputs and the outputs."""
        output = (params or {}).get("output", OUTPUTS[0])
        if output not in OUTPUTS:
            raise ValueError(f"output is one of {', '.join(OUTPUTS)}, not {output!r}")
        inputs = read_inputs(model_input, self.task, self.facts.get("inputs"))
        self.network.find_form(rows(inputs, slice(1)), head=False)
        features = torch.cat([self.network.embed(piece) for piece in pieces(inputs, 64)])
        return (features if output == "embedding" else self._predicted(features, output)).numpy()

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
    return Winner(Path(path))
