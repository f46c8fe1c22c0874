"""The verdict's figures, and the table for a paper."""

import csv
import io
import random
import re
import shutil
import statistics
import subprocess
from collections import defaultdict

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.outputs.export import export, latex_text
from orchestrator.search.figures import possible, rounded
from orchestrator.store.verdict import Interval
from orchestrator.tracking import markdown
from orchestrator.tracking.overview import outdated
from tests.support.inline import drive, open_planner, scripted
from tests.support.sweeps import command

AWKWARD = ["=1+1", "@λ₁", "-2+3", 'a,"b"\nc', r"\input{x} 5% & $a_1^2$ #~", "[x] <b>|*c*_d_ `e` &amp; http://a.example"]


def around(mean, margin):
    return Interval(mean=mean, low=mean - margin, high=mean + margin)


@pytest.mark.parametrize(
    ("found", "text"),
    [
        (around(0.95412, 0.01415), "0.954 ± 0.014"),
        (around(0.5, 0.0996), "0.50 ± 0.10"),
        (around(12345.6, 789), "12350 ± 790"),
        (around(-0.00001, 0.02), "0.000 ± 0.020"),
        (around(1.234e-9, 5.6e-11), "1.234e-9 ± 0.056e-9"),
        (around(0.7609131, 1e-12), "0.760913 ± 0.000000"),
        (Interval(mean=0.123456), "0.1235"),
        (possible("val_acc", around(0.95, 0.102)), "0.95 (0.85 to 1.00)"),
        (possible("top-5 acc (%)", around(99, 2)), "99.0 (97.0 to 100.0)"),
        (possible("val_acc", around(0.9, 0.5), highest=1.4), "0.90 ± 0.50"),
        (possible("validation/error", around(0.1, 0.3)), "0.10 (0.00 to 0.40)"),
        (possible("reward", around(0.95, 0.102)), "0.95 ± 0.10"),
    ],
)
def test_a_figure_is_possible_and_has_the_digits_that_are_known(found, text):
    assert rounded(found) == text


@given(st.floats(-1e3, 1e3), st.floats(0.1, 1e3), st.integers(-30, 30))
def test_rounding_moves_a_figure_by_a_twentieth_of_its_margin_at_most(mean, margin, power):
    found = map(float, rounded(around(mean * 10.0**power, margin * 10.0**power)).split(" ± "))
    assert [value / 10.0**power for value in found] == pytest.approx([mean, margin], abs=margin / 19.9)


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory):
    (home := tmp_path_factory.mktemp("export")).joinpath("train.py").write_text("")
    spec = {"trainable": "train.py", "objective": {"metric": "=loss_%", "goal": "minimize"}, "seed_as": "seed"}
    spec |= {
        "space": {"seeds": AWKWARD},
        "settings": {"epochs": 1},
        "sampler": "grid",
        "confirm": {"top": 6, "seeds": 4},
    }
    planner = open_planner(home, spec)
    drive(planner, scripted(planner, lambda s, _: (1 + s["seed"] % 11 / 100) * (1 + AWKWARD.index(s["seeds"]))))
    return planner


def test_the_csv_has_each_configurations_mean_interval_and_seeds_and_no_formula(confirmed):
    printed = command("orchestrator", "export", confirmed.journal.folder.path, "--format", "csv").stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["settings.seeds"] for row in rows] == [f"'{text}" for text in AWKWARD[:3]] + AWKWARD[3:]
    assert [row["role"] for row in rows[:3]] == ["winner", "runner-up", "candidate"]
    for row, text in zip(rows, AWKWARD, strict=True):
        runs = [trial for trial in confirmed.state.trials.values() if trial.kind == "confirm"]
        scores = [run.score for run in runs if run.params["seeds"] == text]
        expected = scipy.stats.ttest_1samp(scores, 0).confidence_interval()
        assert [float(row[f"validation =loss_% {end}"]) for end in ("low", "high")] == pytest.approx(expected)
        assert int(row["seeds"]) == len(scores)
    # The winner's loss is lower, and that is a lead.
    assert float(rows[1]["winner's lead low"]) < float(rows[1]["winner's lead mean"]) == pytest.approx(1.05, abs=0.05)


def rendered(text):
    """The text of each cell or paragraph, which must hold nothing else."""
    blocks = [token for token in MarkdownIt("js-default", {"html": True}).parse(text) if token.type == "inline"]
    assert all(part.type == "text" for block in blocks for part in block.children)
    return ["".join(part.content for part in block.children) for block in blocks]


def test_the_markdown_table_shows_users_text_as_it_was_written(confirmed):
    cells = rendered(export(confirmed.state, "markdown"))
    assert cells[:5] == ["role", "seeds", "seeds", "validation =loss_%", "winner's lead"]
    assert cells[6:35:5] == [" ".join(text.split()) for text in AWKWARD]


@given(st.text("ab1 \n\\`*_[]()<>|&~$#!:;/.-+=é"))
def test_any_text_stays_text_in_markdown_and_latex(text):
    assert rendered(markdown.table([["a", "b"], [text, "c"]])) == ["a", "b", " ".join(text.split()), "c"]
    harmless = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\\texttt\{\\char\d+\}|\{[\[*]?\}"
    assert not re.search(r"[\\&%$#_{}~^<>|\n\[]", re.sub(harmless, "", latex_text(text)))


@pytest.mark.skipif(
    not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs pdflatex and pdftotext"
)
def test_the_latex_table_compiles_with_no_package(confirmed, tmp_path):
    page = rf"\documentclass{{article}}\pdfpagewidth=50cm\begin{{document}}{export(confirmed.state, 'latex')}\end{{document}}"
    (tmp_path / "paper.tex").write_text(page)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "paper.pdf", "-"], text=True)
    assert all(part in text for part in (r"\input{x} 5% & $a", "[x] <b>|*c*", "winner"))


def test_a_candidate_that_left_the_race_on_easy_seeds_is_set_beside_the_winner_on_those(tmp_path):
    spec = {"trainable": "xor", "space": {"hidden": [1, 2, 3]}, "settings": {"epochs": 1, "penalty": "none"}}
    planner = open_planner(tmp_path, spec | {"sampler": "grid", "confirm": {"top": 3, "seeds": 20}})
    luck = defaultdict(lambda: 0.9 if len(luck) < 5 else 0.5)

    def score(settings, _):
        near = 0.05 + random.Random(f"{settings['hidden']} {settings['seed']}").gauss(0, 0.002)
        return luck[settings["seed"]] + (0.0 if settings["hidden"] == 1 else near + settings["hidden"] / 1000)

    drive(planner, scripted(planner, score))
    first, *_, last = csv.DictReader(io.StringIO(export(planner.state, "csv")))
    assert float(last["validation accuracy mean"]) == pytest.approx(0.9)
    assert float(first["validation accuracy mean"]) < 0.9
    easy = [score({"hidden": int(first["hidden"]), "seed": seed}, 1) for seed in list(luck)[1:5]]
    assert float(last["winner on the same seeds"]) == pytest.approx(statistics.fmean(easy))
    runs = outdated(planner.plan, planner.state, (), {}, live=False)
    assert runs[-1].name == "candidate: none, out after 4 seeds"
    assert re.fullmatch(r"0\.9; winner 0\.95\d* on these 4 seeds", runs[-1].tags["result"])
