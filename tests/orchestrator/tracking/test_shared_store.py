"""A store that others use too: copies of the folder, and people who delete things."""

import json
import shutil
import socket
import socketserver
import threading
import time
from contextlib import suppress

import mlflow
import pytest
from mlflow import MlflowClient

from orchestrator.errors import Refusal
from orchestrator.programs.mirror import Mirroring
from orchestrator.search.results import winner_key
from orchestrator.store.journal import Reader
from orchestrator.tracking import address
from orchestrator.tracking.client import Mirror
from orchestrator.tracking.view import fragment
from tests.orchestrator.tracking.helpers import (
    active_runs,
    client_of,
    curve,
    end,
    format_1,
    mirror,
    relaunch,
    script_sweep,
    train,
)
from tests.support.sweeps import free_port

pytestmark = pytest.mark.xdist_group("mlflow-server")


def results(folder):
    runs = active_runs(folder, client := client_of(folder))
    return [(runs[key].data.params["rate"], curve(client, runs[key])) for key in sorted(runs) if key != "sweep"]


def everything(folder):
    return {run.info.run_id: run.to_dictionary() for run in active_runs(folder, client_of(folder)).values()}


def count(folder):
    return len(client_of(folder).search_runs([folder.mirrored()["experiment"]]))


def extend(path, rate, loss, uri=None):
    train(journal := relaunch(path, uri), len(journal.state.search), rate, [loss])
    assert not mirror(end(journal))
    return journal.folder


@pytest.fixture
def original(server, tmp_path):
    train(journal := script_sweep(tmp_path, server), 0, 1, [0.1])
    assert not mirror(end(journal))
    return journal.folder


def test_a_copy_gets_runs_of_its_own_and_keeps_them_when_it_moves(original, tmp_path):
    before = everything(original)
    copy = extend(shutil.copytree(original.path, tmp_path / "copy"), 3, 0.3)
    assert everything(original) == before
    theirs = everything(copy)
    extend(original.path, 2, 0.2)
    assert everything(copy) == theirs
    assert results(original) == [("1", [(1, 0.1)]), ("2", [(1, 0.2)])]

    moved = extend(copy.path.rename(tmp_path / "moved"), 4, 0.4)
    assert results(moved) == [("1", [(1, 0.1)]), ("3", [(1, 0.3)]), ("4", [(1, 0.4)])]
    assert everything(moved).keys() > theirs.keys()
    assert count(moved) == 7
    key = fragment(moved.mirrored()["sweep"], "").split("viewStateShareKey=")[1]
    view = json.loads(
        client_of(moved).get_experiment(moved.mirrored()["experiment"]).tags[f"mlflow.sharedViewState.{key}"]
    )
    shown = client_of(moved).search_runs([moved.mirrored()["experiment"]], view["searchFilter"])
    assert sorted(run.data.params.get("rate", "parent") for run in shown) == ["1", "3", "4", "parent"]


def test_a_moved_folder_keeps_its_runs(original, tmp_path):
    before = everything(original)
    moved = extend(original.path.rename(tmp_path / "moved"), 2, 0.2)
    assert everything(moved).keys() > before.keys()
    assert count(moved) == 3


def test_copies_that_cannot_see_each_other_part_when_their_journals_do(original, tmp_path):
    following = Mirroring(original, None, tmp_path, lambda: None)
    following.sync(final=False)
    # To the copy, this looks like a move, as it would on another machine.
    hidden = original.path.rename(tmp_path / "hidden")
    copy = extend(shutil.copytree(hidden, tmp_path / "copy"), 3, 0.3)
    theirs = everything(copy)
    hidden.rename(original.path)
    train(journal := relaunch(original.path), 1, 2, [0.2])
    following.generation = journal.generation
    (finish := threading.Event()).set()
    assert following.run(finish)
    assert results(original) == [("1", [(1, 0.1)]), ("2", [(1, 0.2)])]
    assert everything(copy) == theirs


def test_a_backup_that_is_put_back_leaves_the_later_runs_alone(original, tmp_path):
    backup = shutil.copytree(original.path, tmp_path / "backup")
    later = everything(extend(original.path, 2, 0.2))
    shutil.rmtree(original.path)
    restored = extend(backup.rename(original.path), 3, 0.3)
    assert results(restored) == [("1", [(1, 0.1)]), ("3", [(1, 0.3)])]
    assert {run_id: client_of(restored).get_run(run_id).to_dictionary() for run_id in later} == later


def test_the_runs_of_format_1_go_to_the_folder_that_made_them(tmp_path):
    old = format_1(tmp_path)
    if tuple(map(int, mlflow.__version__.split(".")[:2])) < (3, 19):
        pytest.skip("the fixture's database, which stands for the shared store, is from MLflow 3.19")
    uri, ids = f"sqlite:///{shutil.copy(old.database, tmp_path / 'shared.db')}", old.mirrored()["runs"]
    # The fixture was made at another path, and a copy must be able to find its original.
    end(relaunch(old.path, uri))
    # Its runs keep their artifacts at that other path, so there must be none to send.
    (old.path / "model").rename(tmp_path / "model")
    old.best.unlink()
    copy = end(relaunch(shutil.copytree(old.path, tmp_path / "copy")))
    assert not mirror(copy)
    assert not mirror(old)
    assert old.mirrored()["runs"].items() > ids.items()
    assert count(old) == 2 * len(old.mirrored()["runs"])
    runs, trial = active_runs(old, client := MlflowClient(uri)), Reader(old, metrics=True).state.search[0]
    assert curve(client, runs[trial.id], "train/loss") == [
        (epoch, row["train/loss"]) for epoch, _, row in trial.history
    ]


def test_a_deleted_experiment_is_named_with_remedies_that_work(original):
    client, experiment = client_of(original), original.mirrored()["experiment"]
    client.delete_experiment(experiment)
    train(journal := relaunch(original.path), 1, 2, [0.2])
    message = Mirror(end(journal)).finish(patient=True)
    assert "has been deleted" in message
    assert f"restore --experiment-id {experiment}" in message
    assert "same command" not in message
    client.restore_experiment(experiment)
    client.delete_run(original.mirrored()["runs"]["trial-0000"])
    assert not mirror(original)
    assert sorted(run.info.run_name for run in client.search_runs([experiment]))[1:] == ["trial-0001"]


def test_only_a_store_that_does_not_answer_is_worth_the_same_command(tmp_path):
    message = mirror(script_sweep(tmp_path / "down", f"http://me:s3cr3t@127.0.0.1:{free_port()}").folder)
    assert "Connection refused" in message
    assert "Run the same command" in message
    assert "s3cr3t" not in message
    (tmp_path / "text.db").write_text("no database" * 100)
    message = mirror(script_sweep(tmp_path / "wrong", f"sqlite:///{tmp_path}/text.db").folder)
    assert "file is not a database" in message
    assert "same command" not in message


def test_databricks_needs_an_absolute_experiment(tmp_path):
    plan = script_sweep(tmp_path).state.plan
    plan.spec.tracking.uri = "databricks://profile"
    with pytest.raises(Refusal, match=r"tracking\.experiment: Databricks needs an absolute path"):
        address.check(plan)
    plan.spec.tracking.experiment = "/Shared/sweep"
    address.check(plan)


@pytest.mark.slow
def test_an_upload_may_take_longer_than_a_silent_mirror_is_given(server, tmp_path):
    class SlowUploads(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(server.rpartition(":")[2]))) as behind:
                threading.Thread(target=self.relay, args=(behind, self.request), daemon=True).start()
                self.relay(self.request, behind)

        def relay(self, source, target):
            with suppress(OSError):
                while chunk := source.recv(65536):
                    time.sleep(35 * (b"stall here" in chunk))
                    target.sendall(chunk)
                target.shutdown(socket.SHUT_WR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SlowUploads) as link:
        link.daemon_threads = True
        threading.Thread(target=link.serve_forever, daemon=True).start()
        folder = end(relaunch(format_1(tmp_path).path, f"http://127.0.0.1:{link.server_address[1]}"))
        (folder.model / "large").write_text("stall here".rjust(2**18 + 100))
        assert Mirror(folder).finish(patient=True) is None
        link.shutdown()
    winner = folder.mirrored()["runs"][winner_key(Reader(folder).state.verdict)]
    sizes = {file.path: file.file_size for file in MlflowClient(server).list_artifacts(winner, "model")}
    assert sizes["model/large"] == 2**18 + 100
