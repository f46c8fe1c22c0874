"""Results are never mixed with those of other code or other data, unless the user says so."""

import json

import pytest

from orchestrator.errors import Halt, Refusal
from orchestrator.lifecycle import launch
from orchestrator.search.planner import Planner
from orchestrator.spec.digests import digest
from orchestrator.store import events, snapshot
from orchestrator.store.journal import Reader, Writer, identify
from tests.support.inline import drive, scripted

TASK = """
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from parts.layers import activation
from trainables.task import BatchSettings, TensorTask


@dataclass(frozen=True, kw_only=True)
class Knobs(BatchSettings):
    table: Path
    width: int = 8


class Mine(TensorTask):
    settings_type, rehearse = Knobs, False

    def data(self, split):
        import late

    def features(self):
        return nn.Sequential(nn.Linear(2, self.settings.width), activation())

    def head(self):
        return nn.Linear(self.settings.width, 2)
"""
FILES = {
    "mine.py": TASK,
    "parts/__init__.py": "",
    "parts/layers.py": "from torch import nn\nactivation = nn.ReLU\n",
    "late.py": "SCALE = 1\n",
    "table.csv": "1,2\n",
    "train.py": "import late\nprint('score:', late.SCALE)\n",
    "unrelated.py": "A = 1\n",
}
SPECS = {
    "task": {"trainable": "mine:Mine", "settings": {"table": "table.csv", "epochs": 1}},
    "script": {
        "trainable": "train.py",
        "settings": {"epochs": 1},
        "objective": {"metric": "score", "goal": "maximize"},
    },
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def prepared(home, kind="task", **options):
    spec = SPECS[kind] | {"sampler": "grid", "space": {"lr": [0.1, 0.2]}, "pruner": "none", "confirm": "none"}
    (home / "spec.yaml").write_text(json.dumps(spec))
    return launch.prepare(home / "spec.yaml", [], home / "sweep", local=True, **options)


def run(plan, reader, packs=None):
    launch.begin(plan, reader)
    journal = Writer(Reader(reader.folder), identify(reader.folder))
    plan = journal.state.plan
    journal.record(events.Replan(plan))
    planner = Planner(plan, journal)
    drive(planner, scripted(planner, lambda settings, _: settings["lr"]), packs=packs)
    journal.record(events.Close())
    return plan


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("kind", "name", "old", "new"),
    [
        ("task", "mine.py", "nn.Linear(2, self.settings.width)", "nn.Linear(2, self.settings.width, False)"),
        ("task", "parts/layers.py", "ReLU", "Tanh"),
        ("task", "late.py", "1", "2"),
        ("task", "table.csv", "2", "3"),
        ("script", "train.py", "late.SCALE", "-late.SCALE"),
        ("script", "late.py", "1", "2"),
    ],
)
def test_a_real_change_is_refused_by_name_unless_the_results_are_kept(project, kind, name, old, new):
    run(*prepared(project, kind))
    edit(project / "unrelated.py", "1", "2")
    for file in ("mine.py", "train.py"):
        edit(project / file, "import late", "import  late  # A comment.")
    assert not prepared(project, kind)[0].changed_sources
    edit(project / name, old, new)
    with pytest.raises(Refusal, match=rf"changed:\n  {project / name}\n.*--keep-results"):
        prepared(project, kind)
    assert run(*prepared(project, kind, keep_results=True)).changed_sources == [name]
    assert prepared(project, kind)[0].changed_sources == [name]


def test_code_may_be_mended_before_there_are_results_and_for_a_retry(project):
    run(*prepared(project), packs=0)
    edit(project / "late.py", "1", "2")
    plan, reader = prepared(project)
    assert not run(plan, reader).changed_sources
    edit(project / "late.py", "2", "3")
    assert launch.stored_plan(Reader(reader.folder), local=True).changed_sources == ["late.py"]


def test_a_sweep_keeps_the_code_that_trained_it_and_stops_when_its_data_changes(project):
    plan, reader = prepared(project)
    first = run(plan, reader)
    edit(project / "parts/layers.py", "ReLU", "Tanh")
    snapshot.check_unchanged(first)
    running = snapshot.in_snapshot(first, reader.folder, str(project / "parts/layers.py"))
    second = run(*prepared(project, keep_results=True))
    assert "ReLU" in (project / running).read_text()
    for plan, activation in ((first, "ReLU"), (second, "Tanh")):
        kept = {path.name: path for path in snapshot.trainer_code(second, reader.folder, plan.code)}
        assert activation in (kept["parts"] / "layers.py").read_text()
    edit(project / "table.csv", "2", "3")
    with pytest.raises(Halt, match=r"table\.csv has changed"):
        snapshot.check_unchanged(second)


def test_an_edit_between_two_calls_in_one_process_brings_its_defaults(project):
    assert prepared(project)[0].fixed["width"] == 8
    edit(project / "mine.py", "= 8", "= 9")
    assert prepared(project)[0].fixed["width"] == 9


@pytest.mark.parametrize(
    ("name", "text", "same", "other"),
    [
        ("a.py", "def f(x):\n  return {'a': x}\n", 'def f(\n x,\n):\n  "Why."\n  return {"a": (x)}', "f = 1"),
        ("a.py", "x = 1\n", "x = 0x1\r\n", "x = 1.0\n"),
        ("a.yaml", "a: [1, 2]\n", "# Why.\na:\n  - 1\n  - 2\n", "a: [2, 1]\n"),
        ("a.sh", "python a.py\n", "# Why.\n\n  python a.py\n", "python b.py\n"),
    ],
)
def test_only_what_a_file_means_counts(tmp_path, name, text, same, other):
    found = []
    for number, content in enumerate((text, same, other)):
        (file := tmp_path / f"{number}{name}").write_text(content)
        found.append(digest(file))
    assert found[0] == found[1] != found[2]
