"""The settings with which each shipped spec really trains."""

import json
from dataclasses import dataclass

import pytest
from ruamel.yaml import YAML

from orchestrator.cli import preview
from orchestrator.spec.load import load
from orchestrator.store.folder import Folder
from tests.support.sweeps import ROOT
from trainables.models.convnet import ImageSettings
from trainables.oneshot import OneShotSettings
from trainables.settings import Settings, setting
from trainables.task import BatchSettings

SPECS = {
    str(path.relative_to(ROOT / "search_spaces").with_suffix("")): path for path in ROOT.glob("search_spaces/**/*.yaml")
}
PINNED = json.loads((ROOT / "tests/fixtures/resolved_settings.json").read_text())
FITTED = "data", "classes", "validation_alphabets", "training_alphabets", "backbone", "pretrained", "shots"


def resolve(name, small_tasks):
    """The plan, on made-up data, and its fixed settings less those that had to fit that data."""
    small = small_tasks[YAML(typ="safe").load(SPECS[name])["trainable"]]
    fitted = {key: value for key, value in small.items() if key in FITTED}
    plan = load(SPECS[name], [f"settings.{key}={json.dumps(value)}" for key, value in fitted.items()])
    return plan, {key: value for key, value in plan.fixed.items() if key not in (*fitted, *plan.spec.space)}


@pytest.mark.parametrize("name", sorted(SPECS))
def test_every_shipped_spec_states_its_recipe_and_resolves_to_the_pinned_settings(name, small_tasks):
    plan, settings = resolve(name, small_tasks)
    assert {"optimizer", "lr", "schedule"} <= {*plan.spec.settings, *plan.spec.space}
    assert settings == PINNED[name]
    assert plan.total > 1


def test_a_dry_run_prints_the_recipe(small_tasks, tmp_path):
    recipe = "Recipe: optimizer=sgd lr=0.1 momentum=0.9 weight_decay=0.0001 schedule=cosine warmup=0.05 epochs=90 batch_size=256"
    assert recipe in preview.as_text(resolve("imagenet", small_tasks)[0], Folder(tmp_path))


@dataclass(frozen=True, kw_only=True)
class Slow(Settings):
    lr: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class Long(BatchSettings):
    lr: float = 1.0
    epochs: int = 99
    width: int = setting(4, "Units", ge=1)


@pytest.mark.parametrize(
    ("bases", "expected"),
    [
        ((OneShotSettings, ImageSettings), {"schedule": "cosine", "warmup": 0.2, "episodes": 1000}),
        ((ImageSettings, OneShotSettings), {"schedule": "cosine", "warmup": 0.2, "episodes": 1000}),
        ((Slow, Long), {"lr": 1e-5, "epochs": 99}),
        ((Long, Slow), {"lr": 1.0, "epochs": 99}),
        ((OneShotSettings, Slow, ImageSettings, Long), {"lr": 1e-5, "epochs": 99, "schedule": "cosine"}),
    ],
)
def test_the_nearest_class_that_declares_a_setting_gives_its_default(bases, expected):
    declare = dataclass(frozen=True, kw_only=True)
    mixed = declare(type("Mixed", bases, {}))
    for settings_type in (mixed, declare(type("Further", (mixed,), {}))):
        assert expected.items() <= vars(settings_type()).items()


def test_a_default_with_no_annotation_counts_too():
    @dataclass(frozen=True, kw_only=True)
    class Narrow(Long):
        width = 8

    assert (Narrow().width, Narrow(width=2).width) == (8, 2)
