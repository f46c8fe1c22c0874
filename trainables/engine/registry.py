"""Finds a task by the name that a spec gives."""

import importlib
from typing import TYPE_CHECKING

from trainables.finding import Finding
from trainables.protocol import Curves, TrialView
from trainables.regularization import findings
from trainables.regularization.variants import PENALTY_TRAITS
from trainables.runtime.startup import import_from

if TYPE_CHECKING:
    from trainables.task import Task

BUILT_IN = {
    "xor": "trainables.tasks.xor:Xor",
    "regression": "trainables.tasks.regression:Regression",
    "omniglot": "trainables.tasks.omniglot:Omniglot",
    "imagenet": "trainables.tasks.imagenet:ImageNet",
    "images": "trainables.tasks.images:Images",
    "mnist": "trainables.tasks.classify:Mnist",
    "cifar10": "trainables.tasks.classify:Cifar10",
}
#: What a sweep folder of format 1 leaves unsaid about its task.
FORMAT_1_TRAITS = PENALTY_TRAITS


def load_task(name: str, import_path: str | None = None) -> "type[Task]":
    """`name` is a built-in task or `module:Name`, where the module may lie in `import_path`."""
    from trainables.task import Task

    if import_path:
        import_from(import_path)
    module, _, attribute = BUILT_IN.get(name, name).partition(":")
    task = getattr(importlib.import_module(module), attribute)
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise TypeError(f"{name} is not a subclass of trainables.task.Task")
    return task


def report_extras(trials: list[TrialView], winner: TrialView | None) -> tuple[list[Finding], list[Curves]]:
    """Findings and charts about the metrics that this package's own code records. No code of the user's runs."""
    return findings.findings(trials, winner), findings.CURVES
