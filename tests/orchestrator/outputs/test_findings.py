import random
import shlex

import optuna
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.outputs import findings
from orchestrator.outputs.export import export
from orchestrator.outputs.files import write_outputs
from orchestrator.outputs.means import across_seeds
from orchestrator.outputs.report import seeds
from orchestrator.outputs.study import frozen_trials
from orchestrator.outputs.tables import write_tables
from orchestrator.search.study import Translator
from orchestrator.store import events
from orchestrator.tracking.overview import outdated
from tests.support.inline import drive, open_planner, scripted


def explained(home, spec, score=None, *overrides):
    planner = open_planner(home, {"trainable": "xor", "sampler": "grid", "pruner": "none"} | spec, *overrides)
    drive(planner, score and scripted(planner, score))
    planner.journal.record(events.Phase("finished"), events.Close())
    return "\n".join(findings.lines(planner.journal.reader)), planner


def pasted(text):
    """The overrides, as a shell would pass them on."""
    return [word for line in text.splitlines() if line.startswith("    ") for word in shlex.split(line)]


def test_a_best_value_at_an_edge_comes_with_the_override(tmp_path):
    space = {name: {"low": 1e-4, "high": 1e-2, "log": True, "points": 3} for name in ("lambda1", "lambda2")}
    text, _ = explained(tmp_path, {"space": space}, lambda s, _: s["lambda1"] - abs(s["lambda2"] - 1e-3))
    assert "lambda1, 0.01, is at the high edge" in text
    assert pasted(text) == ["space.lambda1.high=0.1", "space.lambda1.points=4"]
    assert "lambda2" not in text


def test_the_kept_findings_serve_until_the_sweep_changes(tmp_path):
    spec = {"space": {"lambda1": {"low": 1e-4, "high": 1e-2, "log": True, "points": 3}}}
    text, planner = explained(tmp_path, spec, lambda s, _: s["lambda1"])
    findings.keep(reader := planner.journal.reader)
    assert [f"- {advice}" for advice in findings.kept(reader)] == [text]
    later, planner = explained(tmp_path, spec, lambda s, _: -s["lambda1"], *pasted(text))
    assert findings.kept(planner.journal.reader) is None
    assert "edge" in text
    assert "edge" not in later


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("lr", {"low": 1e-4, "high": 1e-2, "log": True}),
        ("lr", {"low": 0.25, "high": 0.45, "step": 0.05}),
        ("lr", {"values": [0.001, 0.01, 0.1], "when": {"optimizer": "sgd"}}),
        ("momentum", {"low": 0.5, "high": 0.95}),
        ("momentum", [0.5, 0.9, 0.99]),
        ("lr", [0.001, 0.01, 0.1]),
        ("hidden", {"low": 4, "high": 16}),
        ("hidden", [16, 32, 64]),
    ],
)
def test_the_folder_takes_the_override_and_finds_a_better_value_beyond_the_edge(name, given, sign, tmp_path):
    spec = {"space": {name: given}, "settings": {"epochs": 1, "optimizer": "sgd"}, "sampler": "qmc", "trials": 32}
    text, first = explained(tmp_path, spec, score := lambda s, _: sign * s[name])
    _, second = explained(tmp_path, spec, score, *pasted(text))
    assert second.state.ranked()[0].score > first.state.ranked()[0].score
    assert [trial.params for trial in first.state.search] == [
        t.params for t in second.state.search[: len(first.state.search)]
    ]
    assert second.plan.conditions == first.plan.conditions


def test_no_wider_range_is_advised_on_a_plateau_or_past_a_natural_end(tmp_path):
    spec = {
        "space": {"lr": [0.001, 0.01, 0.1], "warmup": {"low": 0, "high": 0.5, "points": 3}},
        "settings": {"epochs": 1},
    }
    text, planner = explained(tmp_path, spec, lambda s, _: -s["warmup"])
    assert planner.state.verdict.params["lr"] != 0.01
    assert not text


def test_the_override_for_collapsed_trials_cures_them(tmp_path):
    spec = {"space": {"lambda1": [5, 10, 50]}, "settings": {"penalty": "uniform", "lambda2": 5, "epochs": 3}}
    text, first = explained(tmp_path, spec)
    text, second = explained(tmp_path, spec, None, *pasted(text))
    assert first.state.ranked()[0].score < 0.7 < 0.9 < second.state.ranked()[0].score
    assert "lower λ" not in text


def test_collapse_drift_and_imbalance_are_named_where_they_happen(tmp_path):
    points = [{"lambda1": 1e-3, "lambda2": 1e-6}, {"lambda1": 5, "lambda2": 5}, {"lambda1": 0.1, "lambda2": 0}]
    text, _ = explained(tmp_path, spec := {"include": points, "settings": {"epochs": 4}})
    assert "collapsed in 1 trial, trial-0001" in text
    assert "drift shows in 1 trial, trial-0002" in text
    assert "still far from 1" in text
    _, longer = explained(tmp_path, spec, None, *pasted(text))
    before, after = (longer.state.search[0], longer.state.ranked()[0])
    assert (after.params["lambda1"], after.epoch) == (1e-3, 2 * before.epoch)


def test_seeds_are_summarised_in_pairs_with_their_boundaries(tmp_path):
    space = {"penalty": ["none", "uniform"], "seed": [1, 2, 3]}
    _, planner = explained(tmp_path, {"space": space, "test": "all", "settings": {"epochs": 1, "lambda1": 0.1}})
    write_tables(folder := planner.journal.folder, planner.state, live=False)
    rows = pq.read_table(folder.trials).to_pylist()
    tested = [sum(row["test/accuracy"] for row in rows if row["penalty"] == name) / 3 for name in space["penalty"]]
    (row,) = (row for row in across_seeds(planner.state).rows if row.params == {"penalty": "uniform"})
    assert (row.test["test/accuracy"].mean, row.difference.mean) == pytest.approx((tested[1], tested[1] - tested[0]))
    for chart in seeds.boundaries(planner.plan, planner.state):
        shares = chart.data[0]["z"]
        assert [shares[0][0], shares[0][-1], shares[-1][0], shares[-1][-1]] == [1, 0, 0, 1]


def test_each_configuration_has_a_curve_of_its_own_mean(tmp_path):
    spec = {"space": {"hidden": [10, 20], "seed": [1, 2, 3]}, "settings": {"epochs": 2}}
    _, planner = explained(tmp_path, spec, lambda s, epoch: s["hidden"] * (1 + (epoch == 2)) + s["seed"])
    (chart,) = seeds.mean_curves(planner.plan, planner.state)
    assert {line["name"]: (line["x"], line["y"]) for line in chart.data} == {
        "hidden=10": ([1, 2], [12, 22]),
        "hidden=20": ([1, 2], [22, 42]),
    }
    # Student's t for two degrees of freedom, over √3.
    assert chart.data[0]["error_y"]["array"] == pytest.approx([4.303 / 3**0.5] * 2, abs=1e-3)


DIMENSIONS = {
    "penalty": [["none"], ["none", "sgm"], ["decay", "uniform", "weighted"]],
    "lambda1": [
        [0],
        [0, 0.1, 1],
        {"low": 1e-3, "high": 1e-3},
        {"low": 0, "high": 1},
        {"low": 1e-4, "high": 1, "log": True},
    ],
    "lambda2": [[0.1], {"low": 0, "high": 1, "step": 0.25}, {"low": 1e-4, "high": 1, "log": True, "points": 3}],
    "hidden": [[8, 2], {"low": 1, "high": 9, "log": True}, {"low": 3, "high": 3}],
    "offsets": [[True, False]],
    "epochs": [{"low": 1, "high": 6}],
    "seed": [[1, 2]],
}
SPACES = st.fixed_dictionaries({}, optional={name: st.sampled_from(forms) for name, forms in DIMENSIONS.items()})
POINTS = [{"penalty": "uniform", "lambda1": 50, "hidden": 77}, {"lr": 0.5}, {"penalty": "none", "epochs": 1}]


@settings(max_examples=15)
@given(
    SPACES,
    st.lists(st.sampled_from(POINTS)),
    st.sampled_from([[1.0], [0.0, -1.0, 2.0], [None, 1.0], [None]]),
    st.booleans(),
)
def test_any_sweep_ends_with_all_of_its_outputs(tmp_path_factory, space, include, scores, confirm):
    spec = {"trainable": "regression", "trials": 24, "space": space, "include": include, "confirm": confirm, "pack": 4}
    planner, source = open_planner(tmp_path_factory.mktemp("sweep"), spec), random.Random(0)
    drive(planner, scripted(planner, lambda _, epoch: 1.0 if epoch == "test" else source.choice(scores)))
    folder, state = planner.journal.folder, planner.state
    assert not write_outputs(folder, state)
    write_tables(folder, state, live=False)
    assert len(state.search) == planner.plan.total
    assert {run.key for run in outdated(planner.plan, state, state.trials, {}, live=False)} > state.trials.keys()
    assert folder.report.read_text().count('{"id":"trial-') == len(state.search)
    assert all(export(state, form) for form in ("csv", "markdown", "latex") if state.ranked())
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder.study)))
    through_optuna = (translator := Translator(planner.plan)).study(frozen_trials(planner.plan, state, translator))
    assert optuna.load_study(study_name=None, storage=storage).trials == through_optuna.trials
    assert folder.best.exists() == bool(state.ranked())
    folder.report.unlink()
