"""`api.run` on a mapping, with a class and a function that have no file."""

import subprocess
import sys

CELLS = """
import mlflow, numpy, pytest, torch
from torch import nn
from orchestrator import api
from orchestrator.errors import Refusal
from orchestrator.spec import defined
from trainables.task import TensorTask

INPUTS = torch.randn(3, 256, 4, generator=torch.Generator().manual_seed(0))
TASK = '''
class Signs(TensorTask):
    def data(self, split):
        inputs = INPUTS[["train", "validation", "test"].index(split)]
        return inputs, (inputs[:, 0] > 0).long()

    def features(self):
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU())

    def head(self):
        return nn.Linear(16, 2)
'''
exec(TASK)
spec = {"sampler": "grid", "space": {"lr": numpy.array([1e-5, 1e-4, 1e-3, 0.1])}, "pruner": "none"}
found = api.run(spec | {"trainable": Signs})
assert found.best["params"] == {"lr": 0.1}, found.best
model = mlflow.pyfunc.load_model(found.best["model"])
assert model.metadata.signature.outputs
predicted = model.predict(INPUTS[1].numpy(), params={"output": "prediction"})
assert (predicted == (INPUTS[1, :, 0] > 0).numpy()).mean() == found.best["objective"] > 0.9

first = defined.importable(Signs, found.directory)
exec(compile("# The same, from another cell." + TASK, "<cell 7>", "exec"))
assert defined.importable(Signs, found.directory) == first
exec(TASK.replace("ReLU", "Tanh"))
with pytest.raises(Refusal, match="keep-results"):
    api.run(spec | {"trainable": Signs})

TARGET = 1e-3

def fit(config):
    return {"gap": abs(config["lr"] - TARGET)}

found = api.run(spec | {"trainable": fit, "objective": {"metric": "gap", "goal": "minimize"}})
assert found.best["params"] == {"lr": TARGET}, found.status
"""


def test_a_class_and_a_function_from_a_notebook_are_swept(tmp_path):
    done = subprocess.run([sys.executable, "-c", CELLS], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
