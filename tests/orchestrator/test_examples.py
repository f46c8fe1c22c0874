"""The documented scripts: the first through the command line on real Ray and MLflow, the others on one real slot."""

import csv
import json
import random
import re
import subprocess
import sys
import tarfile

import pytest
from ruamel.yaml import YAML

from tests.support import slots
from tests.support.sweeps import ONE_SLOT, ROOT, Sweep

EXAMPLES = ROOT / "docs/example"


def on_a_slot(home, name, *overrides):
    spec = YAML(typ="safe").load(EXAMPLES / f"{name}.yaml")
    return slots.sweep(home, spec | {"trainable": EXAMPLES / spec["trainable"]}, "resources.cpus=1", *overrides)


def test_a_plain_script_scores_as_it_does_when_run_by_hand(real_data, tmp_path):
    with tarfile.open(real_data / "cifar10/subset.tar.gz") as archive:
        archive.extractall(tmp_path, [one for one in archive if "/test/" in one.name], filter="data")
    sweep, data = Sweep(tmp_path, ""), next(tmp_path.rglob("test"))
    sweep.spec = EXAMPLES / "train.yaml"
    small = "trials=3", "settings.epochs=2", "confirm.top=1", "confirm.seeds=2", "resources.cpus=1"
    sweep.run(f"settings.data={data}", *small, env=ONE_SLOT)
    sweep.check_whole(3)
    trial = sweep.state().ranked()[0]
    given = trial.params | trial.seeds
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if name != "nesterov"]
    line = [
        sys.executable,
        EXAMPLES / "train.py",
        "--data",
        data,
        "--epochs=2",
        *flags,
        *["--nesterov"] * trial.params["nesterov"],
    ]
    by_hand = subprocess.check_output(line, text=True, env={"OMP_NUM_THREADS": "1"})
    assert [metrics["val_acc"] for _, _, metrics in trial.history] == list(
        map(float, re.findall(r"val_acc: (\S+)", by_hand))
    )
    assert sweep.best()["confirmed"]["seeds"] == 2
    page, _, rest = (sweep.dir / "report.html").read_text().partition("<h2>Compute")
    assert not re.search("(?i)penalty|λ|balance", page + " ".join(sweep.best()["verdict"]))
    drawn = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', rest, re.DOTALL)[1])
    assert {"val_acc over lr", "Learning curves"} <= {one["title"] for one in drawn["landscapes"] + drawn["metrics"]}
    assert "A trial: python" in Sweep(tmp_path, (sweep.dir / "best.yaml").read_text(), "again").run("--dry-run").stdout


def test_lightning_with_the_penalty(tmp_path):
    (winner,) = on_a_slot(tmp_path, "lightning_spirals", "trials=1", "space.lr=[0.01]", "space.lambda1=[1e-4]").ranked()
    assert (winner.epoch, winner.score > 0.85) == (8, True)
    assert "balance/ratio" in winner.history[-1][2]


@pytest.mark.slow
def test_a_hugging_face_fine_tune(tmp_path, monkeypatch):
    """The model is a tiny one made here, so that the test needs no network."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    words, source = ["good", "bad", "a", "the", "film", "plot"], random.Random(0)
    program = f"""
from transformers import BertConfig, BertModel, BertTokenizer
vocabulary = {{word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *{words}])}}
BertTokenizer(vocab=vocabulary).save_pretrained("model")
config = BertConfig(vocab_size=11, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
BertModel(config).save_pretrained("model")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    with (tmp_path / "reviews.csv").open("w") as file:
        rows = [(" ".join([*source.sample(words[2:], 2), word]), word) for word in words[:2] * 150]
        csv.writer(file).writerows([("text", "label"), *rows])
    monkeypatch.chdir(tmp_path)
    fixed = "settings.model=model", "settings.per_device_train_batch_size=8", "pruner=none"
    best, worst = on_a_slot(tmp_path, "finetune", *fixed, "space.learning_rate=[1e-7, 1e-2]").ranked()
    assert (best.epoch, worst.epoch, best.params, best.score < 0.3) == (3, 3, {"learning_rate": 0.01}, True)
    assert worst.score == pytest.approx(0.69, abs=0.03)
