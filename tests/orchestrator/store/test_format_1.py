"""Folders and prepared data that release 0.1.0 wrote. The archive is never made again: later formats add their own.

It holds xor.yaml finished, omniglot.yaml interrupted on made-up drawings, two prepared data sets, and what that
release printed for them and went on to compute. The reports are left out for their size.
"""

import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from orchestrator import api
from tests.support import images
from tests.support.sweeps import ROOT, Sweep
from trainables.data import imageset

OMNIGLOT = "epochs=60 filters=4 batch_size=32 validation_alphabets=1 episodes=20 precision=float32"


@pytest.fixture
def old(tmp_path):
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


def shipped(home, name, folder):
    sweep = Sweep(home, "", folder)
    sweep.spec = ROOT / f"search_spaces/{name}.yaml"
    return sweep


def test_a_finished_sweep_opens_whole_and_unchanged_and_extends(old, tmp_path):
    sweep = shipped(tmp_path, "xor", "finished")
    journal = {path: path.read_bytes() for path in (sweep.dir / "journal").iterdir()}
    status, best, before = sweep.status(), sweep.best(), sweep.trials()
    for key in ("state", "leaders", "seconds"):
        assert status[key] == old["status"][key]
    for key in ("trials", "confirm"):
        assert status[key] == old["status"][key] | {"cancelled": 0}
    for key in ("trial", "params", "mlflow_run_id", "partial"):
        assert best[key] == old["best"][key]
    # An accuracy's interval now ends at 1.
    assert best["test"] == {"test/accuracy": old["best"]["test"]["test/accuracy"] | {"high": 1.0}}
    assert best["objective"] == old["best"]["confirmed"]["validation"]["mean"]
    assert best["verdict"][1] == old["best"]["verdict"][1]
    assert api.load(sweep.dir).trials.to_pylist() == before
    sweep.ask("report")
    assert json.loads((sweep.dir / "sweep.json").read_text())["format"] == 1

    # With this release imported first, the saved model's loader is this release's too.
    program = "import mlflow, numpy, trainables, sys; print(mlflow.pyfunc.load_model(sys.argv[1]).predict(numpy.eye(2)).tolist())"
    embedding = json.loads(subprocess.check_output([sys.executable, "-c", program, sweep.dir / "model"], cwd=tmp_path))
    np.testing.assert_allclose(embedding, old["embedding"], atol=1e-6)

    sweep.run("trials=14", "confirm={top: 2, seeds: 3}")
    sweep.check_whole(14)
    assert sweep.trials()[:12] == before
    assert all(path.read_bytes() == content for path, content in journal.items())
    assert json.loads((sweep.dir / "sweep.json").read_text())["format"] == 2


def test_the_same_command_continues_an_interrupted_sweep_with_the_defaults_that_it_began_with(old, tmp_path):
    sweep = shipped(tmp_path, "omniglot", "interrupted")
    line = "trials=3", "confirm=none", "pruner=none", "sampler=qmc", "resources.cpus=1"
    line += tuple(f"settings.{one}" for one in (f"data={tmp_path}/omniglot", *OMNIGLOT.split()))
    assert sweep.status()["state"] == "interrupted"
    assert "schedule: was constant, is now cosine" in sweep.run(*line, "settings.schedule=cosine", code=2).stderr
    assert "schedule=constant warmup=0" in sweep.run(*line).stderr
    sweep.check_whole(3)
    for trial in sweep.state().search:
        # Another CPU rounds differently. The cosine schedule would be off by far more.
        losses = [metrics["train/loss"] for _, _, metrics in trial.history]
        assert losses[:25] == pytest.approx(old["continued"][trial.id][:25], rel=0.01)
    assert "schedule=constant warmup=0" in sweep.run(*line, "--dry-run").stdout


def test_prepared_images_are_those_that_would_be_prepared_today(old, tmp_path):
    stored = imageset.load(tmp_path / "images", 288, 1)
    fresh = imageset.load(images.class_folders(tmp_path / "raw", classes=3, images=2), 288, 1)
    assert stored.manifest["classes"] == fresh.manifest["classes"]
    assert (stored.labels.tolist(), stored.validation.tolist()) == (fresh.labels.tolist(), fresh.validation.tolist())
    assert all(stored.read(row).startswith(b"\xff\xd8") and stored.read(row).endswith(b"\xff\xd9") for row in range(9))
