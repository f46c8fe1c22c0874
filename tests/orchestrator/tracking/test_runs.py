"""What the runs hold, in the folder's database and on a server alike."""

import json
import statistics

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.utils.validation import _validate_metric

from orchestrator.search.results import best
from orchestrator.search.standings import run_key
from orchestrator.store import events
from orchestrator.tracking import names, order
from orchestrator.tracking.runs import NOTE_TAG
from tests.orchestrator.tracking.helpers import (
    active_runs,
    begin,
    client_of,
    curve,
    end,
    mirror,
    relaunch,
    report,
    script_sweep,
    train,
)
from tests.support.inline import drive, open_planner, scripted

pytestmark = pytest.mark.xdist_group("mlflow-server")
awkward = st.text("a./ %(\n\ud800é") | st.text()


@given(awkward, awkward)
@example("a" * 251, "a" * 252)
@example("..a", "a/../b")
@example("", "/")
def test_mlflow_takes_every_name_and_tells_any_two_apart(one, other):
    for name in (one, other):
        _validate_metric(names.metric(name), 1.0, 0, 0)
    assert (names.metric(one) == names.metric(other)) == (one == other)


def test_a_script_may_call_its_metrics_and_settings_anything(uri, tmp_path):
    objective = {"metric": "top-5 acc (%)", "goal": "maximize"}
    journal = script_sweep(tmp_path, uri, objective=objective, space={"+rate": [1, 2]}, settings={"data": "cifar"})
    printed = {"top-5 acc (%)": 91.0, "top-5 acc [%]": 92.0, "objective": 93.0, "val/acc 1": 94.0}
    report(journal, trial := begin(journal, 0, {"+rate": 2}), [0.5], state="complete", others=printed)
    journal.record(events.Fail(failed := begin(journal, 1, {"+rate": 1}), "bad \0 \udcff bytes", ""))
    folder = end(journal)
    assert not mirror(folder)

    runs = active_runs(folder, client := client_of(folder))
    data = runs[trial].data
    assert sorted(data.metrics.values()) == [0.5, 0.5, 2, 91, 92, 93, 94]
    assert (data.metrics["objective"], data.metrics["val/acc 1"], data.params["data"]) == (0.5, 94, "cifar")
    assert runs[failed].data.tags["error"] == "bad ? ? bytes"
    tags = client.get_experiment(folder.mirrored()["experiment"]).tags
    (view,) = (json.loads(value) for key, value in tags.items() if "sharedViewState" in key)
    columns = [column.strip("`").split(".`") for column in view["selectedColumns"]]
    assert [getattr(data, kind)[name] for kind, name in columns] == ["0.5 on one seed", 0.5, 91, "2", "complete"]
    assert columns[2][1].startswith("top-5 acc_")


def test_a_trial_that_starts_again_shows_only_its_new_curve(uri, tmp_path):
    journal = script_sweep(tmp_path, uri)
    folder = journal.folder
    report(journal, trial := begin(journal, 0, {"rate": 1}), [9.0, 8.0, 7.0], others={"old": 1.0})
    report(journal, repeat := begin(journal, 0, {"rate": 1}, trial), [1.0], state="complete")
    journal.record(events.Create("trial-0001", 1, "search", {"rate": 2}))
    assert not mirror(folder)
    if uri:
        client_of(folder).set_tag(folder.mirrored()["runs"][trial], "mine", "kept")

    journal.record(events.Discard("trial-0001"), events.Restart(trial))
    report(journal, trial, [5.0])
    assert not mirror(folder)
    report(journal, trial, [4.0], first=2, state="complete")
    assert not mirror(end(journal))
    runs = active_runs(folder, client := client_of(folder))
    assert runs.keys() == {"sweep", trial, repeat}
    assert curve(client, runs[trial]) == [(1, 5.0), (2, 4.0)]
    assert runs[trial].data.metrics == {"loss": 4.0, "objective": 4.0, "rate": 1}
    assert (runs[trial].data.params["rate"], runs[trial].data.tags.get("mine")) == ("1", uri and "kept")
    assert runs[repeat].data.tags["mlflow.parentRunId"] == runs[trial].info.run_id


def test_a_replacement_that_was_cut_short_is_completed(server, tmp_path):
    journal = script_sweep(tmp_path, server)
    report(journal, trial := begin(journal, 0, {"rate": 1}), [9.0])
    mirror(folder := journal.folder)
    old = folder.mirrored()["runs"][trial]
    journal.record(events.Restart(trial))
    report(journal, trial, [5.0])
    mirror(folder)
    (client := client_of(folder)).restore_run(old)
    assert not mirror(folder)
    assert curve(client, active_runs(folder, client)[trial]) == [(1, 5.0)]


def test_each_step_keeps_one_value_through_damage_to_the_journal(uri, tmp_path):
    journal = script_sweep(tmp_path, uri)
    folder, path = journal.folder, journal.path
    holed, retrained, healed = (begin(journal, number, {"rate": number + 1}) for number in range(3))
    for trial, losses in ((holed, [1.1, 1.2, 1.3]), (retrained, [2.1, 2.2, 2.3]), (healed, [3.1, 3.2, 3.3])):
        report(journal, trial, losses)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b'"loss":3.2', b'"loss":\0\0\0'))
    assert not mirror(folder)
    path.write_bytes(whole.replace(b'"loss":1.2', b'"loss":\0\0\0').replace(b'"loss":2.3', b'"loss":\0\0\0'))
    assert not mirror(folder)

    journal = relaunch(folder.path)
    report(journal, holed, [1.4], first=4)
    report(journal, retrained, [7.3, 7.4], first=3)
    assert not mirror(folder)
    runs = active_runs(folder, client := client_of(folder))
    assert curve(client, runs[holed]) == [(1, 1.1), (2, 1.2), (3, 1.3), (4, 1.4)]
    assert curve(client, runs[retrained]) == [(1, 2.1), (2, 2.2), (3, 7.3), (4, 7.4)]
    assert curve(client, runs[healed]) == [(1, 3.1), (2, 3.2), (3, 3.3)]


def test_a_trial_that_is_scored_again_has_one_objective(uri, tmp_path):
    journal = script_sweep(tmp_path, uri)
    trial = train(journal, 0, 1, [0.5])
    mirror(folder := journal.folder)
    journal.record(events.Rewind(trial))
    mirror(folder)
    journal.record(events.Progress(trial, "complete", (1, 0.25), False, None, 1.0, "cpu"))
    assert not mirror(folder)
    client = client_of(folder)
    assert curve(client, active_runs(folder, client)[trial], "objective") == [(1, 0.25)]


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
@example(0.0, -0.0)
def test_the_order_tag_sorts_as_text_from_the_highest_score_down(one, other):
    assert (order.descending(one) < order.descending(other)) == (one > other)


def test_the_winners_run_has_its_means_and_follows_the_verdict_when_the_sweep_grows(uri, tmp_path):
    def sweep(*overrides):
        spec = {"trainable": "xor", "name": tmp_path.name, "sampler": "grid", "tracking": {"uri": uri}}
        spec |= {"space": {"hidden": [2, 4]}, "confirm": {"top": 2, "seeds": 3}}
        spec |= {"settings": {"epochs": 2, "penalty": "none"}}
        planner = open_planner(tmp_path, spec, *overrides)
        drive(planner, scripted(planner, lambda s, epoch: s["hidden"] + s["seed"] % 997 / 5000 + (epoch == 1)))
        folder = end(planner.journal)
        assert not mirror(folder)
        runs = (client := client_of(folder)).search_runs([folder.mirrored()["experiment"]], order_by=["tags.order"])
        assert [run for run in runs if run.data.tags.get("winner") == "true"] == runs[:1]
        assert runs[0].info.run_id == best(folder, planner.state)["mlflow_run_id"]
        winner = runs[0].data.params.items()
        repeats = [run for run in runs if run.data.tags["phase"] == "confirm" and run.data.params.items() >= winner]
        mean = statistics.fmean(run.data.metrics["confirm/objective"] for run in repeats)
        metrics = runs[0].data.metrics
        assert (metrics["objective"], metrics["test/accuracy"]) == pytest.approx((mean, mean))
        assert (metrics["confirm/seeds"], metrics["confirm/low"] < mean < metrics["confirm/high"]) == (
            len(repeats),
            True,
        )
        assert dict(curve(client, runs[0], "validation/accuracy")) == pytest.approx({1: mean + 1, 2: mean})
        rows = [(run.data.tags["state"], run.data.params.get("hidden")) for run in runs]
        return [
            row for row, run in zip(rows, runs, strict=True) if run.data.tags["phase"] != "confirm"
        ], folder.mirrored()

    rows, before = sweep()
    assert rows == [("confirmed", "4"), ("confirmed", "2"), ("finished", None), ("complete", "4"), ("complete", "2")]
    first, second = (before["runs"][run_key({"hidden": hidden})] for hidden in (4, 2))
    client = MlflowClient(uri or f"sqlite:///{tmp_path}/sweep/mlflow.db")
    assert "Winner: " in client.get_run(first).data.tags[NOTE_TAG]
    client.set_tag(second, NOTE_TAG, "Mine")
    rows, after = sweep("space.hidden=[2,4,8]")
    assert "Winner: " not in client.get_run(first).data.tags[NOTE_TAG]
    assert client.get_run(second).data.tags[NOTE_TAG] == "Mine"
    assert (rows[:2], rows[-1]) == ([("confirmed", "8"), ("confirmed", "4")], ("superseded", "2"))
    assert before["runs"].items() <= after["runs"].items()
    # A setting that was fixed joins the earlier trials' parameters, and they keep their runs.
    _, last = sweep("space.hidden=[2,4,8]", "space.lr=[0.01,0.1]")
    assert last["runs"]["trial-0000"] == before["runs"]["trial-0000"]
