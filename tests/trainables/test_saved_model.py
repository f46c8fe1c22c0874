"""A saved model gives the trained network's outputs for each kind of input, or refuses it."""

import importlib.util
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

from tests.support.packs import assignment, train
from tests.support.sweeps import SUPPORT
from trainables.engine import loaded
from trainables.engine.pack_runner import PackRunner
from trainables.pretrained import Winner, _load_pyfunc
from trainables.protocol import Objective
from trainables.runtime.hardware import CPU


def trained(task, settings, folder, metric="accuracy"):
    """The model, the pack that trained it, and its last score."""
    runner, objective = PackRunner(CPU), Objective(f"validation/{metric}")
    report = train(assignment(task, {"trial": settings}, folder, objective=objective), runner)[2]
    shutil.copy(folder / report.checkpoint, folder / "weights.pt")
    (folder / "recipe.json").write_text(json.dumps({"task": task, "trial": "trial", "settings": settings}))
    loaded.unload()
    return Winner(folder), runner.pack, report.outcomes["trial"].score


@pytest.mark.parametrize("name", ["Base", "BinaryLogit", "Mapped", "FromNumpy", "Lazy", "Unregistered"])
def test_a_classifiers_predictions_give_its_score(name, tmp_path):
    model, pack, score = trained(f"habits:{name}", {"epochs": 2}, tmp_path)
    inputs, targets = pack.task.tensors("validation")
    given = {key: part.numpy() for key, part in inputs.items()} if name == "Mapped" else inputs.double().numpy()
    predicted = model.predict(given, {"output": "prediction"})
    assert (predicted == targets.flatten().numpy()).mean() == score
    probabilities = model.predict(given, {"output": "probabilities"})
    assert np.allclose(probabilities.sum(1), 1)
    assert (probabilities.argmax(1) == predicted).all()
    assert model.predict(given).shape == (512, 32)


def test_a_regression_predicts_numbers_and_refuses_the_rest(tmp_path):
    model, pack, score = trained("habits:FlatTargets", {"epochs": 2}, tmp_path, "mse")
    inputs, targets = (part.numpy() for part in pack.task.tensors("validation"))
    predicted = model.predict(inputs.tolist(), {"output": "prediction"})
    assert np.square(predicted[:, 0] - targets).mean() == pytest.approx(score)
    with pytest.raises(ValueError, match="not known to be a classifier"):
        model.predict(inputs, {"output": "probabilities"})
    with pytest.raises(ValueError, match=r"has shape \(4,\), and training had \(n, 4\)"):
        model.predict(inputs[0])
    with pytest.raises(TypeError, match="takes arrays, not images"):
        model.predict([Image.new("L", (4, 1))])


def test_files_pil_images_and_their_bytes_are_embedded_alike(small_tasks, tmp_path):
    model = trained("imagenet", small_tasks["imagenet"] | {"epochs": 1}, tmp_path)[0]
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8))
    picture.save(file := tmp_path / "photo.png")
    expected = model.predict([str(file)])
    for given in (file, picture, [picture], np.asarray(picture)[None], model.task.read_image(file)[None].numpy()):
        assert np.array_equal(model.predict(given), expected)
    with pytest.raises(ValueError, match=r"as after ToTensor\(\)"):
        model.predict(torch.stack([to_tensor(picture)]))


def test_each_model_runs_its_own_code_and_hides_nobody_elses(tmp_path, monkeypatch):
    source, inputs = (SUPPORT / "habits.py").read_text(), np.ones((1, 4))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "a/data/winner").mkdir(parents=True)
    expected = trained("habits:Base", {"epochs": 1}, folder)[0].predict(inputs)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    found = []
    for name, text in (("a", source), ("b", source.replace("nn.ReLU", "nn.Identity"))):
        (code := tmp_path / name / "code").mkdir()
        (code / "habits.py").write_text(text)
        sys.path.insert(0, str(code))
        found.append(_load_pyfunc(tmp_path / name / "data/winner").predict(inputs))
    assert np.array_equal(found[0], expected)
    assert found[1].min() < 0 == found[0].min()
    assert importlib.util.find_spec("habits").origin == str(SUPPORT / "habits.py")
