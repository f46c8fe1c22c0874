"""report.html in headless Chromium."""

import itertools
import math
import random
import re
import shutil
from collections import defaultdict

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from orchestrator.outputs.export import export
from orchestrator.outputs.report.build import write_report
from orchestrator.outputs.report.live import LiveReport
from orchestrator.search.results import sentences
from orchestrator.store import events
from orchestrator.store.journal import Reader
from orchestrator.tracking.overview import outdated
from tests.support.browser import chromium, picture
from tests.support.inline import drive, open_planner, scripted
from tests.support.sweeps import ROOT

pytestmark = pytest.mark.xdist_group("finished")
LAMBDAS = {"low": 1e-5, "high": 1, "log": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page.context


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    yield page
    assert page.evaluate("window.hacked") is None
    page.close()
    assert not problems


def drawn(page):
    page.wait_for_selector("body[aria-busy=false]")


def show(page, home, spec, score=None, *overrides):
    planner = open_planner(home, {"trainable": "xor", "sampler": "grid", "pruner": "none"} | spec, *overrides)
    drive(planner, score and scripted(planner, score))
    planner.journal.record(events.Phase("finished"), events.Close())
    write_report(planner.journal.folder, planner.state, live=False)
    page.goto(planner.journal.folder.report.as_uri())
    drawn(page)
    return planner


def chart(page, caption):
    return page.locator("figure").filter(has=page.locator("figcaption", has_text=caption)).locator(".chart").first


def traces(box):
    return {trace.get("name", trace.get("type")): trace for trace in box.evaluate("box => box.data")}


def click_point(page, box, x, y):
    box.scroll_into_view_if_needed()
    place = """(box, [x, y]) => {
        const {xaxis, yaxis} = box._fullLayout, {left, top} = box.getBoundingClientRect();
        return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
    }"""
    page.mouse.move(*(spot := box.evaluate(place, [x, y])))
    expect(box.locator(".hovertext")).to_be_visible()
    page.mouse.click(*spot)


def column(page, name):
    number = page.locator("#trials th").all_inner_texts().index(name) + 1
    return page.locator(f"#trials td:nth-child({number})").all_inner_texts()


def test_a_real_sweeps_report_works_offline_and_gives_the_verdict_and_each_trials_balance(finished, page, tmp_path):
    page.goto(shutil.copy(finished.dir / "report.html", tmp_path / "report.html").as_uri())
    drawn(page)
    picture(page, "report")
    state = finished.state()
    expect(page.locator("#verdict p").first).to_have_text(finished.best()["verdict"][0])
    assert "<script>" in page.locator("h1").inner_text()
    assert re.search(r"finished: 40 trials.* Written \d{4}-\d\d-\d\d \d\d:\d\d", page.locator("#status").inner_text())
    assert page.locator("main .js-plotly-plot").count() == page.locator("main figure").count() >= 6
    expect(page.locator("#candidates tbody tr").first).to_have_class("winner")
    expect(page.locator("#candidates tbody tr")).to_have_count(len(state.verdict.candidates))

    paper = state.search[1]
    page.locator(f'#trials [data-id="{paper.id}"]').click()
    drawn(page)
    ratios = [metrics["balance/ratio"] for _, _, metrics in paper.history]
    for box in (chart(page, "balance/ratio"), chart(page, "Lemma 1")):
        assert traces(box)["chosen"]["y"][:-1] == pytest.approx(ratios, rel=1e-5)
    expect(chart(page, "balance/ratio")).to_be_in_viewport()


def test_a_trial_chosen_anywhere_shows_everywhere_and_the_leaders_stand_out_among_many(page, tmp_path):
    def score(settings, epoch):
        distance = math.hypot(math.log10(settings["lambda1"]) + 3.1, math.log10(settings["lambda2"]) + 1.2)
        return 0.5 if distance > 3.5 else 0.9 + 0.01 * (4 if epoch == "test" else epoch) - 0.005 * distance**2

    space = {"lambda1": LAMBDAS | {"points": 16}, "lambda2": LAMBDAS | {"points": 16}}
    state = show(page, tmp_path, {"space": space, "settings": {"penalty": "uniform", "epochs": 4}}, score).state
    ranked, landscape, curves = state.ranked(), chart(page, "over lambda1 and lambda2"), chart(page, "Learning curves")
    assert set(traces(curves)["best 5"]["customdata"]) == {trial.id for trial in ranked[:5]}
    heights = curves.evaluate("box => [0.91, 0.94].map(value => box._fullLayout.yaxis.d2p(value))")
    assert heights[0] - heights[1] > 150

    estimate = traces(landscape)["contour"]
    _, x, y = max(
        (z, x, y)
        for y, row in zip(estimate["y"], estimate["z"], strict=True)
        for x, z in zip(estimate["x"], row, strict=True)
    )
    assert score({"lambda1": x, "lambda2": y}, 4) > score(ranked[len(ranked) // 4].params, 4)

    # It is in neither the table's first rows nor the sample of curves.
    far = next(trial for trial in ranked[220:] if trial.id not in traces(curves)["uniform"]["customdata"])
    click_point(page, landscape, far.params["lambda1"], far.params["lambda2"])
    for _ in ("chosen", "reloaded"):
        expect(page.locator("#chosen h2")).to_have_text(far.id)
        drawn(page)
        expect(page.locator("#trials tr[aria-current]")).to_contain_text(far.id)
        assert {traces(box)["chosen"]["customdata"][0] for box in (landscape, curves)} == {far.id}
        page.reload()
    drawn(page)
    page.get_by_label("Filter").fill("rank<=3")
    page.locator(f'#trials [data-id="{ranked[2].id}"]').click()
    page.get_by_label("Filter").fill("rank=1")
    drawn(page)
    click_point(page, curves, 3, score(ranked[0].params, 3))
    expect(page.locator("#chosen h2")).to_have_text(ranked[0].id)

    page.get_by_label("Filter").fill("complete lambda1 < 1e-3 lambda2>=0.1")
    passing = {trial.id for trial in ranked if trial.params["lambda1"] < 1e-3 and trial.params["lambda2"] >= 0.1}
    drawn(page)
    assert set(column(page, "trial")) == set(traces(landscape)["complete"]["customdata"]) == passing
    expect(page.locator("#count")).to_have_text(f"{len(passing)} of 256 trials")
    expect(page.locator("#trials th[aria-sort]")).to_have_text("rank")
    page.get_by_role("button", name="lambda1").click()
    values = list(map(float, column(page, "lambda1")))
    assert values == sorted(values, reverse=True) != sorted(values)
    page.get_by_label("Filter").fill("lamda<1")
    expect(page.locator("#count")).to_have_text("No column is called lamda.")


def test_a_control_that_wins_is_said_to_and_no_accuracy_passes_1(page, tmp_path):
    turns = itertools.cycle([1.0, 0.99, 0.85])
    luck = defaultdict(lambda: next(turns))

    def score(settings, epoch):
        behind = {"decay": 0, "uniform": 0.1, "none": 0.2}[settings["penalty"]]
        return luck[settings["seed"]] - behind - random.Random(str(settings)).random() / 1000

    spec = {"space": {"penalty": ["none", "decay", "uniform"], "lambda1": [0.01, 0.1]}, "confirm": {"seeds": 3}}
    spec |= {
        "include": [{"penalty": "uniform", "lambda1": 0.1, "lambda2": 0.5}],
        "settings": {"epochs": 1, "lambda2": 0.1},
    }
    verdict = show(page, tmp_path, spec, score).state.verdict
    expect(page.locator("#verdict p").first).to_have_text(
        "A control won: weight decay on the last layer alone did best, so there is no evidence for the feature term."
    )
    assert verdict.confirmed.validation.high > 1.05
    expect(page.locator("#standings .winner td").nth(1)).to_have_text(re.compile(r"^0\.9\d \(0\.\d\d to 1\.00\)$"))
    # Only λ₁ is searched, though the included point has a λ₂ of its own.
    assert [text.splitlines()[0] for text in page.locator("#landscapes figcaption").all_inner_texts()] == [
        "uniform: validation/accuracy over lambda1"
    ]

    leads, lead = page.locator("#leads .chart"), verdict.comparisons[0].difference
    points = leads.evaluate("box => box.data[0]")
    assert (points["x"][0], points["x"][0] + points["error_x"]["array"][0]) == pytest.approx((lead.mean, lead.high))
    click_point(page, leads, lead.mean, 0)
    expect(page.locator("#chosen h2")).to_contain_text("Control, mean of")
    expect(page.locator("#candidates tr[aria-current]")).to_contain_text("penalty=none")


def test_importances_agree_with_the_papers_regression(page, tmp_path):
    show(
        page, tmp_path, YAML(typ="safe").load(ROOT / "search_spaces/paper/regression.yaml"), None, "space.seed=[0,1,2]"
    )
    box = page.locator("#importance .chart")
    shares = dict(
        zip(box.evaluate("box => box.layout.yaxis.ticktext"), box.evaluate("box => box.data[0].x"), strict=True)
    )
    # λ₂ moves the error by 0.05, the offsets by 0.02, the variant by 0.001 and the seed by less.
    assert next(iter(shares)) == "lambda2"
    assert shares["lambda2"] > shares["offsets"] > 5 * shares.get("seed", 0)
    expect(page.locator("#seeds tbody tr")).to_have_count(10)


def test_when_every_trial_collapsed_there_is_one_advice(page, tmp_path):
    space = {name: {"low": 5, "high": 50, "log": True, "points": 3} for name in ("lambda1", "lambda2")}
    show(page, tmp_path, {"space": space, "settings": {"penalty": "uniform", "epochs": 3}})
    expect(page.locator("#findings li")).to_have_text([re.compile("collapsed in 9 trials.* lower λ₁ and λ₂")])
    expect(page.locator("#findings code")).to_have_text("space.lambda1.low=0.005 space.lambda2.low=0.005")


def test_an_extended_sweeps_report_is_partial_and_follows_it_to_its_end(page, tmp_path):
    markup = "<img src=x onerror='window.hacked=1'>"
    (tmp_path / "train.py").write_text("")
    spec = {"trainable": "train.py", "objective": {"metric": "<b>loss</b>", "goal": "minimize"}, "trials": 2}
    spec |= {"space": {"kind": [markup, "</script>"], "rate": [1, 2]}, "settings": {"epochs": 2}}
    page.clock.install()
    show(page, tmp_path, spec, lambda settings, _: settings["rate"])
    assert not re.search("Partial|differing", page.locator("main").inner_text())

    (tmp_path / "train.py").write_text("mended = True")
    planner = open_planner(tmp_path, {"sampler": "grid", "pruner": "none"} | spec, "trials=4", keep_results=True)
    planner.journal.record(events.Phase("running"))
    train, live = (
        scripted(planner, lambda settings, _: settings["rate"]),
        LiveReport(Reader(planner.journal.folder, metrics=True)),
    )
    drive(planner, train, packs=1)
    assert live.is_due()
    live.write()
    assert not live.is_due()
    page.reload()
    expect(page.locator("#status")).to_contain_text("Partial The sweep is running: 3 of 4 trials")
    expect(page.locator("#verdict p").first).to_contain_text("Partial")

    # The sweep ends while the report is being made from what was read before.
    drive(planner, train)
    planner.journal.record(events.Phase("finished"))
    live.write()
    page.clock.fast_forward(31_000)
    expect(page.locator("#status")).to_contain_text("The sweep is finished: 4 trials")
    drawn(page)
    expect(page.locator("#verdict .caution")).to_contain_text(caution := "differing versions of train.py")
    (parent,) = outdated(planner.plan, state := planner.state, (), {}, live=False)
    assert all(
        caution in text for text in (sentences(state)[-1], export(state, "latex"), parent.tags["mlflow.note.content"])
    )
    assert set(column(page, "kind")) == {markup, "</script>"}
    assert {markup, "</script>"} <= set(page.locator("#curves .legendtext").all_text_contents())
