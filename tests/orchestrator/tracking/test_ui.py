"""`ui` is for its owner alone. The browser's side is in test_browser.py."""

import os
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.orchestrator.tracking.helpers import client_of, end, mirror, relaunch, script_sweep, train, ui
from tests.support.sweeps import command, free_port, wait_for


def test_nothing_is_served_without_the_token_and_no_other_user_can_find_it(tmp_path):
    train(journal := script_sweep(tmp_path), 0, 1, [0.1])
    journal.folder.best.write_text("the best")
    mirror(folder := end(journal))
    parent = folder.mirrored()["runs"]["sweep"]
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/draft && mv {tmp_path}/draft {tmp_path}/opened\n')
    browser.chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if name != "SSH_CONNECTION"}

    with ui(folder.path, environment | {"DISPLAY": ":0", "BROWSER": str(browser)}) as interface:
        port, token = urlsplit(interface.root).port, interface.token

        def ask(path, method="GET", body=None, **headers):
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(method, path, body, headers | {"Content-Type": "application/json"})
                return (answer := connection.getresponse()).status, answer.read(), answer.getheader("Set-Cookie")

        status, _, given = ask(f"/?token={token}")
        assert (status, given) == (302, f"sweep-ui-{port}={token}; HttpOnly; Path=/; SameSite=Lax")
        cookie, artifact = given.partition(";")[0], f"/get-artifact?run_uuid={parent}&path=best.yaml"
        wrong = [
            {},
            {"Cookie": cookie[:-1]},
            {"Cookie": f"sweep-ui-{port + 1}={token}"},
            {"Authorization": "Bearer é"},
            {"Cookie": cookie, "Origin": f"http://127.0.0.1:{port + 1}"},
        ]
        for path in (
            "/",
            "/?token=",
            "/health",
            "/open-sweep",
            "/static-files/index.html",
            artifact,
            f"/api/2.0/mlflow/runs/get?run_id={parent}",
        ):
            assert [ask(path, **headers)[0] for headers in wrong] == [403] * len(wrong)
            assert ask(path, Cookie=cookie)[0] == 200
        deletion = "/ajax-api/2.0/mlflow/runs/delete", "POST", f'{{"run_id": "{parent}"}}'
        assert {ask(*deletion, **headers)[0] for headers in wrong} == {403}
        assert len(interface.call("runs/search", experiment_ids=[folder.mirrored()["experiment"]])["runs"]) == 2
        assert ask(*deletion, Cookie=cookie, Origin=interface.root)[0] == 200
        assert ask(artifact, Cookie=cookie)[1] == b"the best"
        assert ask("/ajax-api/3.0/mlflow/assistant/config", Cookie=cookie)[0] == 404

        wait_for((tmp_path / "opened").exists)
        page = Path(urlsplit((tmp_path / "opened").read_text().strip()).path)
        assert token in page.read_text()
        assert (page.stat().st_mode & 0o077, page.parent.stat().st_mode & 0o077) == (0, 0)
        family = [server := psutil.Process(interface.process.pid), *server.children(recursive=True)]
        assert not any(token in " ".join(process.cmdline()) for process in family)
        listening = [
            one.laddr for process in family for one in process.net_connections("all") if one.status == "LISTEN"
        ]
        assert set(listening) == {("127.0.0.1", port)}
    assert not page.exists()
    assert interface.said.count(token) == 1
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.xdist_group("mlflow-server")
def test_a_tracking_server_is_shown_behind_the_token_or_only_named_if_it_does_not_answer(server, tmp_path):
    train(journal := script_sweep(tmp_path, server), 0, 1, [0.1])
    mirror(folder := end(journal))
    run = folder.mirrored()["runs"]["trial-0000"]
    with ui(folder.path) as interface:
        assert f"{server}/#/experiments/{folder.mirrored()['experiment']}/runs?" in interface.said
        interface.call("runs/set-tag", run_id=run, key="mine", value="kept")
        with closing(HTTPConnection("127.0.0.1", urlsplit(interface.root).port)) as connection:
            connection.request("GET", f"/api/2.0/mlflow/runs/get?run_id={run}")
            assert connection.getresponse().status == 403
    assert client_of(folder).get_run(run).data.tags["mine"] == "kept"
    end(relaunch(folder.path, silent := f"http://127.0.0.1:{free_port()}"))
    assert command("orchestrator", "ui", folder.path, "--no-browser").stdout.splitlines()[-1].startswith(silent)
