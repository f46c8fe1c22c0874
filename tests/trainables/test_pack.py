import dataclasses
import subprocess
import sys

import pytest
import torch
from torch import nn

from tests.support.packs import OlderCard, assignment, resumed, solo, train
from tests.support.sweeps import SUPPORT
from trainables.engine import checkpoint
from trainables.engine.pack import PackLoop
from trainables.engine.ranks import Ranks
from trainables.engine.registry import BUILT_IN, load_task
from trainables.protocol import Objective
from trainables.runtime.hardware import CPU

TASKS = [*BUILT_IN, "toy:Toy"]
SUBJECT = {"penalty": "weighted", "lambda1": 0.01, "lambda2": 0.02, "weight_decay": 0.01}


@pytest.mark.parametrize("task", TASKS)
def test_a_trial_is_the_same_alone_and_beside_others_one_of_which_diverges(task, small_tasks, tmp_path):
    base = small_tasks[task] | {"epochs": 2}
    alone, _, _ = train(assignment(task, {"subject": base | SUBJECT}, tmp_path))
    mates = {
        "wild": base | {"lr": 1e30, "lambda1": 1e30},
        "subject": base | SUBJECT,
        "plain": base | {"penalty": "none"},
    }
    packed, diverged, _ = train(assignment(task, mates, tmp_path))
    assert diverged == {"wild"}
    assert list(alone["subject"]) == list(packed["plain"]) == [1, 2]
    for epoch in (1, 2):
        assert packed["subject"][epoch] == pytest.approx(alone["subject"][epoch], rel=1e-6)
    assert packed["plain"][2]["train/loss"] != packed["subject"][2]["train/loss"]


@pytest.mark.parametrize("task", TASKS)
def test_stopping_at_every_chance_changes_no_number(task, small_tasks, tmp_path):
    job = assignment(task, {"trial": small_tasks[task] | SUBJECT | {"epochs": 2}}, tmp_path)
    unbroken, curve, inside = train(job)[0]["trial"], {}, 0
    while job.epoch < 2:
        curves, _, report = train(job, stop=lambda: True)
        curve, inside = curve | curves["trial"], inside + bool(report.step)
        job = resumed(job, report)
        job = dataclasses.replace(job, checkpoint_stem=tmp_path / f"{report.epoch}-{report.step}")
    assert inside >= 2
    assert curve == unbroken
    tested = PackLoop(dataclasses.replace(job, test=True), CPU).advance().outcomes["trial"].test
    assert f"test/{load_task(task).objective or 'accuracy'}" in tested


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_stack_matches_plain_pytorch(optimizer, tmp_path):
    settings = {"optimizer": optimizer, "lr": 0.02, "lambda1": 0.01, "lambda2": 0.03, "epochs": 1, "seed": 3}
    settings["weight_decay"] = 0.05
    report = train(assignment("xor", {"other": settings | {"lr": 0.1, "seed": 1}, "trial": settings}, tmp_path))[2]
    task = load_task("xor")(load_task("xor").settings_type())
    network, (inputs, labels) = task.network(3), task.points("train")
    first, *rest = network.parameters()
    groups = [{"params": [first], "weight_decay": 0.05}, {"params": rest}]
    stepper = torch.optim.Adam(groups, 0.02) if optimizer == "adam" else torch.optim.SGD(groups, 0.02, 0.9)
    for _ in range(100):
        features = network.features(inputs)
        loss = nn.functional.cross_entropy(network.head(features), labels)
        stepper.zero_grad()
        (loss + 0.01 * features.square().sum(1).mean() + 0.03 * network.head.weight.square().sum()).backward()
        stepper.step()
    stacked = checkpoint.load(tmp_path / report.checkpoint)["trial"]["network"]
    torch.testing.assert_close(stacked, dict(network.state_dict()), atol=1e-4, rtol=1e-4)


def last(task, settings, folder):
    return train(assignment(task, {"trial": settings}, folder))[0]["trial"][settings["epochs"]]


def test_on_xor_the_balance_ends_within_one_percent_of_one(tmp_path):
    assert last("xor", {"lambda1": 0.1, "lambda2": 0.1, "epochs": 10}, tmp_path)["balance/ratio"] == pytest.approx(
        1, abs=0.01
    )


def test_the_product_unit_is_centred(tmp_path):
    found = last("xor", {"unit": "product", "lambda1": 1, "lambda2": 1e-3, "epochs": 10}, tmp_path)
    assert (found["theory/offset1"], found["theory/offset2"]) == pytest.approx((-0.5, -0.5), abs=0.01)


@pytest.mark.parametrize("offsets", [False, True])
def test_regression_reaches_the_closed_form(offsets, tmp_path):
    settings = {"lambda1": 0.3, "lambda2": 0.1, "epochs": 30, "schedule": "cosine", "lr": 0.02, "offsets": offsets}
    found = last("regression", settings, tmp_path)
    assert found["theory/closed_form_gap"] < 1e-3
    assert found["balance/ratio"] == pytest.approx(1, abs=1e-3)
    assert (found["theory/feature_offset"] < 1e-2) == offsets


@pytest.mark.parametrize("pooling", ["floor", "ceil"])
@pytest.mark.parametrize(("backbone", "norms"), [("conv4", 4), ("resnet9", 9)])
def test_an_omniglot_backbone_learns_and_last_norm_drops_one_layer(backbone, norms, pooling, small_tasks, tmp_path):
    for last_norm in (True, False):
        settings = small_tasks["omniglot"] | {"backbone": backbone, "pooling": pooling, "last_norm": last_norm}
        settings |= {"epochs": 5, "lr": 0.02, "rotations": False, "augment": 0}
        curves, _, report = train(assignment("omniglot", {"trial": settings}, tmp_path))
        assert curves["trial"][5]["train/loss"] < curves["trial"][1]["train/loss"]
        weights = checkpoint.load(tmp_path / report.checkpoint)["trial"]["network"]
        assert sum(name.endswith("running_mean") for name in weights) == norms - (not last_norm)


def test_every_turn_changes_the_embedding_and_leaves_training_alone(small_tasks, tmp_path):
    settings = small_tasks["omniglot"] | {"epochs": 2}
    plain, turned = (
        train(assignment("omniglot", {"trial": settings | {"every_turn": on}}, tmp_path))[0]["trial"][2]
        for on in (False, True)
    )
    assert [turned[name] for name in ("train/loss", "norm/features", "validation/upright")] == [
        plain[name] for name in ("train/loss", "norm/features", "validation/accuracy")
    ]
    task_type = load_task("omniglot")
    features = task_type(task_type.settings_type(filters=8, every_turn=True)).features().eval()
    images = torch.randint(256, (3, 1, 28, 28), generator=torch.Generator().manual_seed(0))
    assert torch.allclose(features(images.rot90(1, (2, 3))), features(images).roll(-8, 1), atol=1e-6)
    assert features(images).shape == (3, 32)
    assert not torch.allclose(features(images)[:, :8], features(images)[:, 8:16], atol=1e-6)


def test_sgd_has_no_momentum_after_a_first_step_that_loss_scaling_skipped():
    learner, batches = solo("toy:Toy", OlderCard(CPU.device), optimizer="sgd", lambda1=1e4, precision="auto")
    # This fills memory that is never written with NaN.
    torch.use_deterministic_algorithms(True)
    try:
        learner.step(*next(batches), 0, 1.0)
    finally:
        torch.use_deterministic_algorithms(False)
    assert learner.scaler.get_scale() < 2**16
    assert [state["momentum_buffer"].count_nonzero() for state in learner.optimizer.state.values()] == [0] * 6


def test_a_new_trial_does_not_recompile():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for variant, strength in (("uniform", 0.1), ("sgm", 0.2), ("none", 0.0)):
        learner, batches = solo("toy:Toy", penalty=variant, lambda1=strength)
        learner.compile(backend)
        learner.step(*next(batches), 0, 1.0)
    assert len(graphs) == 1


def test_two_processes_agree_with_one_and_resume_exactly(small_tasks, tmp_path):
    plain = SUBJECT | {"epochs": 2, "norm": False, "precision": "float32"}
    ranks = Ranks(world=2, threads=2, gpu=False)
    try:
        job = assignment("toy:Toy", {"trial": plain}, tmp_path, import_path=str(SUPPORT))
        alone, shared = train(job)[0]["trial"], train(job, ranks)[0]["trial"]
        for epoch in (1, 2):
            assert shared[epoch] == pytest.approx(alone[epoch], rel=1e-4)

        job = assignment("imagenet", {"trial": small_tasks["imagenet"] | SUBJECT | {"epochs": 2}}, tmp_path)
        unbroken = train(job, ranks)[0]["trial"]
        report = ranks.advance(dataclasses.replace(job, checkpoint_seconds=0), lambda: False)
        assert (report.epoch, report.step) == (0, 1)
        assert train(resumed(job, report), ranks)[0]["trial"] == unbroken
    finally:
        ranks.close()


def test_trainers_need_only_torch_torchvision_and_pyarrow():
    program = """
import pkgutil, sys
for name in ("ray", "mlflow", "optuna", "orchestrator", "pydantic", "scipy", "rich", "psutil"):
    sys.modules[name] = None
import trainables.engine.pack_runner, trainables.pretrained, trainables.tasks
for module in pkgutil.iter_modules(trainables.tasks.__path__, "trainables.tasks."):
    __import__(module.name)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("task", ["xor", "toy:Toy"])
def test_scored_by_its_best_epoch_a_trial_ends_with_that_epochs_weights_across_any_stop(task, small_tasks, tmp_path):
    """Asking for the lowest accuracy puts the best epoch early."""
    settings = small_tasks[task] | {"epochs": 5, "lr": 0.003}
    objective = Objective("validation/accuracy", sign=-1, best=True)
    job, curve = assignment(task, {"trial": settings}, tmp_path, objective=objective), {}
    while job.epoch < 5:
        curves, _, report = train(job, stop=lambda: True)
        curve |= {epoch: metrics[objective.metric] for epoch, metrics in curves["trial"].items()}
        job = dataclasses.replace(resumed(job, report), checkpoint_stem=tmp_path / f"{report.epoch}-{report.step}")
    assert report.outcomes["trial"].score == min(curve.values()) < curve[5]
    pack = PackLoop(dataclasses.replace(job, test=True), CPU)
    (learner,) = pack.learners
    assert learner.measure(pack.evaluation.of_epoch)[0]["validation/accuracy"] == min(curve.values())
