"""`ui` in headless Chromium, with the real MLflow."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from orchestrator.outputs.report.build import write_report
from orchestrator.search.results import best
from orchestrator.store import events, telemetry
from orchestrator.store.journal import Reader
from orchestrator.tracking.client import Mirror
from tests.orchestrator.tracking.helpers import end, format_1, mirror, relaunch, script_sweep, train, ui
from tests.support.browser import cell, check_first_view, chromium, open_run, picture
from tests.support.sweeps import wait_for


@pytest.fixture
def page():
    with chromium() as page:
        yield page


@pytest.mark.xdist_group("finished")
def test_it_opens_on_the_answer_and_keeps_it_in_a_copied_folder(finished, page, tmp_path):
    copy, state = shutil.copytree(finished.dir, tmp_path / "on a 100% laptop?"), finished.state()
    candidates = [one for one in state.verdict.candidates if one.validation]
    with ui(copy) as interface:
        assert "ssh -N -L" in interface.said
        assert page.goto(interface.root).status == 403
        page.goto(interface.url)
        check_first_view(page, finished.best())
        assert interface.token not in page.url
        picture(page, "mlflow")
        for row in range(1, len(candidates)):
            expect(cell(page, row, "name")).to_contain_text(re.compile("control:|candidate:"))
        expect(cell(page, len(candidates), "tags.`result`")).to_have_text(finished.best()["verdict"][0])
        assert float(cell(page, len(candidates) + 1, "metrics.`objective`").inner_text()) == state.ranked()[0].score

        cell(page, 0, "name").get_by_role("link").click()
        page.get_by_role("tab", name="Model metrics").click()
        chart = page.locator('[data-testid="experiment-view-compare-runs-card"]').first
        expect(chart.locator(".scatterlayer .js-line").first).to_be_attached()
        runs = finished.runs(finished.client())
        parent = next(one.info.run_id for one in runs if one.data.tags["phase"] == "sweep")
        (copy / "artifacts" / parent / "best.yaml").write_text("from the copy")
        artifact = page.request.get(f"{interface.root}/get-artifact?run_uuid={parent}&path=best.yaml")
        assert artifact.body() == b"from the copy"


def test_a_running_sweep_is_partial_beside_its_finished_copy_with_its_slots_and_its_report(page, tmp_path):
    markup = "<img src=x> *a* [b](c) |"
    journal = script_sweep(tmp_path, space={"rate": [markup, "b", "c"]})
    train(journal, 0, markup, [0.5])
    shutil.copytree((folder := end(journal)).path, tmp_path / "earlier")
    write_report(folder, journal.state, live=False)

    (journal := relaunch(folder.path)).record(events.Phase("running"))
    train(journal, 1, "b", [0.75])
    readings = {"epoch": 3, "step": 17, "examples_per_second": 1234.0, "data_wait": 0.6, "gpu_use": 0.35}
    worker = telemetry.Worker("GPU 1", ["trial-0002"], **readings, memory=2**30, starved=True, slot="n7/0", node="n7")
    telemetry.Recorder(folder).record([worker], 60, 60)
    follower = Mirror(folder)
    try:
        wait_for(lambda: list(folder.artifacts.glob("*/report.html")))
        with ui(folder.path, beside=[tmp_path / "earlier"]) as interface:
            page.goto(interface.url)
            rows = page.locator(".ag-center-cols-container .ag-row")
            expect(rows).to_have_count(5)
            found = [[cell(page, row, f"tags.`{tag}`").inner_text() for tag in ("sweep", "result")] for row in range(5)]
            running = found.index(["sweep", "GPU starved; running: 2 of 3 trials"])
            assert (running < 2, found[4]) == (True, ["sweep", "0.75 on one seed"])
            assert sorted(found[2:4]) == [["earlier", "0.5 on one seed"], ["sweep", "0.5 on one seed"]]
            expect(cell(page, running, "name")).to_contain_text("(partial)")
            picture(page, "mlflow-together")

            open_run(page, running)
            for said in ("GPU 1 on n7 is starved: it waits for data 60%", f"Leader so far: trial-0000, rate={markup}"):
                expect(page.get_by_text(said)).to_be_visible()
            expect(page.locator("pre")).to_contain_text(
                re.compile("n7/0 +n7 +GPU 1 +trial-0002 +3 +17 +1,234 +60 +1,024 +35")
            )
            picture(page, "mlflow-running")
            with page.context.expect_page() as opened:
                page.get_by_role("link", name="Open the report").click()
            report = opened.value.frame_locator("iframe")
            expect(report.locator("#status")).to_contain_text("Partial The sweep is running: 2 of 3 trials")
            report.locator('#trials [data-id="trial-0001"]').click()
            expect(report.locator("#chosen h2")).to_have_text("trial-0001")
            parent = re.search("runs/(\\w+)", page.url)[1]
            (run,) = interface.call("runs/search", experiment_ids=["1"], filter=f"run_id = '{parent}'")["runs"]
            metrics = {metric["key"]: metric["value"] for metric in run["data"]["metrics"]}
            assert (metrics["system/n7/0/examples_per_second"], metrics["system/n7/0/data_wait_percentage"]) == (
                1234,
                60,
            )
    finally:
        follower.process.communicate()


@pytest.mark.slow
@pytest.mark.xdist_group("mlflow-server")
def test_a_folder_of_the_first_release_opens_on_the_answer_in_its_own_file_or_on_a_server(uri, page, tmp_path):
    folder = format_1(tmp_path)
    if uri:
        assert not mirror(end(relaunch(folder.path, uri)))
    with ui(folder.path) as interface:
        page.goto(interface.url)
        found = best(folder, Reader(folder).state)
        # Looking leaves the folder's list of runs as it was.
        query = {"experiment_ids": [folder.mirrored()["experiment"]], "filter": "tags.winner = 'true'"}
        (winner,) = interface.call("runs/search", **query)["runs"]
        check_first_view(page, found if uri else found | {"mlflow_run_id": winner["info"]["run_id"]})
    if uri:
        # The server's own address, for a colleague who has no `ui`.
        page.goto(re.search(f"{uri}\\S+", interface.said)[0])
        expect(cell(page, 0, "tags.`result`")).to_contain_text("seeds")
        page.reload()
        expect(cell(page, 0, "name")).to_contain_text(f"winner: {found['objective']:.2f}"[:-1])
