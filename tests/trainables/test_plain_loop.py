"""Alone, stacked or interrupted, a trial ends with the weights that a plain PyTorch loop gives."""

import dataclasses
import itertools
import math
import tempfile
from pathlib import Path

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from tests.support.packs import assignment, interrupted, train
from tests.support.random_task import RandomTask, Shape
from trainables.engine import checkpoint
from trainables.engine.pack_runner import PackRunner
from trainables.engine.stack import Stack
from trainables.protocol import Objective
from trainables.runtime.hardware import CPU
from trainables.runtime.seeds import derive

SHARED = st.fixed_dictionaries(
    {
        "layers": st.text("lbndtf", max_size=4),
        "convolves": st.booleans(),
        "target": st.sampled_from(["classes", "binary", "numbers"]),
        "optimizer": st.sampled_from(["adam", "adamw", "sgd"]),
        "schedule": st.sampled_from(["constant", "cosine", "step"]),
        "max_grad_norm": st.sampled_from([None, 0.3]),
        "label_smoothing": st.sampled_from([0.0, 0.2]),
        "seed": st.integers(0, 99),
        "epochs": st.just(2),
        "lr_step_size": st.just(1),
    }
)
OWN = st.fixed_dictionaries(
    {
        "penalty": st.sampled_from(["none", "decay", "sgm", "uniform", "weighted"]),
        "lambda1": st.sampled_from([0.001, 0.02]),
        "lambda2": st.sampled_from([0.003, 0.05]),
        "lr": st.sampled_from([0.003, 0.02]),
        "weight_decay": st.sampled_from([0.0, 0.1]),
        "weights_seed": st.integers(0, 99),
    }
)


def plain_loop(given):
    """The mean loss of the last epoch, and the weights. Only the data and the seeds come from the product."""
    task = RandomTask(given)
    x, y = task.tensors("train")
    torch.manual_seed(derive(given.weights_seed, "weights"))
    model = nn.ModuleDict({"features": task.features(), "head": task.head()})
    matrices = [value for value in model.features.parameters() if value.dim() > 1]
    others = [value for value in model.parameters() if all(value is not matrix for matrix in matrices)]
    groups = [{"params": matrices, "weight_decay": given.weight_decay}, {"params": others, "weight_decay": 0}]
    kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": lambda *a: torch.optim.SGD(*a, 0.9)}
    optimizer = kinds[given.optimizer](groups, given.lr)
    schedule = {
        "constant": lambda: torch.optim.lr_scheduler.ConstantLR(optimizer, 1),
        "cosine": lambda: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6),
        "step": lambda: torch.optim.lr_scheduler.StepLR(optimizer, 3),
    }[given.schedule]()
    losses = []
    for number, rows in enumerate(itertools.chain(task.order(26, 0), task.order(26, 1))):
        torch.manual_seed(derive(given.seed, "step", number, 0))
        features = model.features(x[rows])
        outputs, targets, smoothing = model.head(features), y[rows], given.label_smoothing
        if given.target == "classes":
            loss = functional.cross_entropy(outputs, targets, label_smoothing=smoothing)
            error = outputs.softmax(1) - functional.one_hot(targets, 3)
        elif given.target == "binary":
            soft = targets.double() * (1 - smoothing) + smoothing / 2
            loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], soft)
            error = outputs.sigmoid() - targets[:, None]
        else:
            loss, error = 3 * functional.mse_loss(outputs, targets), outputs - targets
        alpha = error.square().sum(1)
        alpha = {"uniform": 1, "sgm": alpha, "weighted": alpha.detach()}.get(given.penalty, 0)
        loss = loss + given.lambda1 * (alpha * features.square().sum(1)).mean()
        loss = loss + given.lambda2 * (given.penalty not in ("none", "sgm")) * model.head.weight.square().sum()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), given.max_grad_norm or math.inf)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return sum(losses[3:]) / 3, dict(model.state_dict())


def newest(folder, name):
    files = sorted(folder.glob("*.pt"), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    return next(states[name]["network"] for states in map(checkpoint.load, files) if name in states)


@settings(max_examples=30)
@given(SHARED, st.lists(OWN, min_size=4, max_size=4))
def test_alone_stacked_and_interrupted_runs_equal_a_plain_loop(shared, own):
    members = {str(number): shared | values for number, values in enumerate(own)}
    loss, weights = plain_loop(Shape(**members["2"]))
    objective = Objective("validation/mse" if shared["target"] == "numbers" else "validation/accuracy")
    turns = itertools.count()

    def in_and_out_of_a_stack(job):
        return [dataclasses.replace(job, members=[member]) for member in job.members] if next(turns) % 2 else [job]

    def stacked(job):
        curves = train(job, runner := PackRunner(CPU))[0]
        assert [type(learner) for learner in runner.pack.learners] == [Stack]
        return curves

    runs = (
        lambda job: train(dataclasses.replace(job, members=job.members[2:3]))[0],
        stacked,
        lambda job: interrupted(job, in_and_out_of_a_stack),
    )
    for run in runs:
        with tempfile.TemporaryDirectory() as folder:
            curves = run(assignment("random_task:RandomTask", members, Path(folder), objective=objective))
            assert math.isclose(curves["2"][2]["train/loss"], loss, rel_tol=1e-6)
            torch.testing.assert_close(dict(newest(Path(folder), "2")), weights, rtol=1e-5, atol=1e-6)
