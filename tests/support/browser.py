"""Headless Chromium, and what it shows of MLflow. Set SCREENSHOTS to a folder to keep pictures."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.sweeps import need

_PATIENCE_MS = 60_000
expect.set_options(timeout=_PATIENCE_MS)
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    # Otherwise a GPU is emulated, at several times the cost.
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """A page in a browser that has seen nothing yet."""
    need(program := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        context = browser.new_context(viewport={"width": 1440, "height": 800}, reduced_motion="reduce")
        context.set_default_timeout(_PATIENCE_MS)
        yield context.new_page()
        browser.close()


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def cell(page, row, column):
    """Of MLflow's table of runs."""
    column = "attributes.`Run Name`" if column == "name" else column
    return page.locator(f'.ag-row[row-index="{row}"] [col-id="{column}"]')


def open_run(page, row):
    cell(page, row, "name").get_by_role("link").click()
    expect(page.get_by_role("tab", name="Model metrics")).to_be_visible()


def check_first_view(page, best):
    """The winner comes first with its confirmed mean: at once, after a reload, and after a visit to its run."""

    def check():
        expect(cell(page, 0, "name")).to_contain_text("winner:")
        expect(cell(page, 0, "tags.`result`")).to_contain_text(f"on {best['confirmed']['seeds']} seeds")
        assert abs(float(cell(page, 0, "metrics.`objective`").inner_text()) - best["objective"]) < 1e-9
        expect(cell(page, 0, "metrics.`objective`")).to_be_in_viewport()
        assert not page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').count()

    check()
    page.reload()
    check()
    open_run(page, 0)
    assert best["mlflow_run_id"] in page.url
    expect(page.get_by_text(best["verdict"][0])).to_be_visible()
    # These are in the side bar in the training mode and in the GenAI mode.
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()
    assert not page.get_by_role("link", name="Prompts").count()
    page.go_back()
    check()
