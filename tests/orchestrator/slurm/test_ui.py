"""`ui` on the login host, while the sweep runs on others."""

import re

import pytest
from playwright.sync_api import expect

from tests.orchestrator.tracking.helpers import ui
from tests.support.browser import cell, check_first_view, chromium, open_run, picture
from tests.support.slurm import finish, progress
from tests.support.sweeps import TOY, Sweep, read_diary, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]


def test_it_shows_progress_slots_and_the_report_and_then_the_winner(slurm, tmp_path):
    # It trains for many minutes, unless it is told to hurry.
    settings = {"epochs": 100, "pause": 2, "diary": tmp_path / "diary", "troubles": tmp_path}
    spec = {"space": {"lr": [0.001, 0.1]}, "settings": settings, "checkpoint_every": "5s"}
    spec |= {"confirm": {"top": 2, "seeds": 2}}
    spec |= {"slurm": {"time": 20, "workers": 1, "cpus": 1, "gpus": 0, "head": {"cpus": 1}}}
    sweep = Sweep(tmp_path, TOY | spec)
    sweep.steps = lambda: read_diary(tmp_path / "diary")
    sweep.run()
    progress(sweep, slurm)
    wait_for(lambda: list(sweep.dir.glob("artifacts/*/report.html")))
    with ui(sweep.dir) as interface, chromium() as page:
        assert "private copy" in interface.said
        page.goto(interface.url)
        expect(cell(page, 0, "name")).to_contain_text("(partial)")
        expect(cell(page, 0, "tags.`result`")).to_contain_text("running: 0 of 2 trials")
        open_run(page, 0)
        expect(page.locator("pre")).to_contain_text(re.compile(r"examples/s.*\n *n\d/0 +n\d"))
        picture(page, "mlflow-slurm")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Open the report").click()
        expect(opened.value.frame_locator("iframe").locator("#status")).to_contain_text("Partial")
        opened.value.close()

        (tmp_path / "hurry").touch()
        finish(sweep, slurm, 2)
        page.go_back()
        page.reload()
        check_first_view(page, sweep.best())
    assert "Partial</span>" not in (sweep.dir / "report.html").read_text()
