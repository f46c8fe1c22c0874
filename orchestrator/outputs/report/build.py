"""Puts the report together."""

import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.outputs.findings import findings
from orchestrator.outputs.means import across_seeds
from orchestrator.outputs.report import charts, seeds, trials
from orchestrator.outputs.report.landscapes import landscapes
from orchestrator.search import results, standings
from orchestrator.search.estimates import fitted
from orchestrator.spec.plan import Plan
from orchestrator.spec.units import clock
from orchestrator.store.folder import Folder
from orchestrator.store.state import State
from trainables.runtime.files import write_text

_MOST_MEANS = 500


def _plotly_script() -> str:
    # Read as a file, since importing plotly takes longer than the rest of the report.
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).with_name("package_data").joinpath("plotly.min.js").read_text(encoding="utf-8")


def _compute(plan: Plan, state: State) -> dict[str, str]:
    def full(trial: Any) -> int:
        return plan.epochs(trial.params) or trial.epoch

    pruned = [trial for trial in state.search if trial.state == "pruned"]
    trained, saved = (
        sum(trial.epoch for trial in state.search),
        sum(full(trial) - trial.epoch for trial in pruned),
    )
    seconds_saved = sum(trial.seconds * (full(trial) / trial.epoch - 1) for trial in pruned)
    repeats = [trial for trial in state.trials.values() if trial.kind == "confirm"]
    rows = {"Search": f"{trained:,} epochs, {clock(sum(trial.seconds for trial in state.search))} of slot time"}
    if pruned:
        share = saved / (trained + saved)
        rows["Saved by pruning"] = (
            f"{saved:,} epochs ({share:.0%} of the search in full), about {clock(seconds_saved)} of slot time"
        )
    if repeats:
        rows["Confirmation"] = (
            f"{sum(t.epoch for t in repeats):,} epochs, {clock(sum(t.seconds for t in repeats))} of slot time"
        )
    rows["Elapsed while training"] = clock(state.seconds)
    if state.gpu_seconds:
        rows["GPU-hours held"] = f"{state.gpu_seconds / 3600:.2f}"
    rows["Trained on"] = "; ".join(sorted({trial.device for trial in state.trials.values() if trial.device})[:8])
    return rows


def _page(state: State, live: bool) -> str:
    plan, (found, extra_curves) = state.plan, findings(state)
    model = fitted(plan, state)
    shares = model.importances() if model else {}
    confirmed = standings.confirmed(state)
    # The verdict's own table has the scores on test.
    race = replace(confirmed, rows=[replace(row, test={}, difference=None) for row in confirmed.rows])
    means = across_seeds(state) if "seed" in plan.spec.space or plan.spec.include else standings.Table(plan, [])
    means = replace(means, rows=means.rows[:_MOST_MEANS] if any(row.seeds > 1 for row in means.rows) else [])
    environment = Environment(
        loader=PackageLoader("orchestrator.outputs.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": vars}
    return environment.get_template("report.html").render(
        plan=plan,
        written=time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        progress=results.progress(state, live),
        live=live and state.wants_to_run,
        partial=state.verdict is None or state.phase == "queued",
        verdict=results.wording(state),
        cautions=results.cautions(state),
        race=race,
        dropped=bool(state.verdict and any(one.dropped for one in state.verdict.candidates)),
        keys=[standings.run_key(row.params) for row in confirmed.rows],
        leads=charts.differences(
            confirmed, "The winner's lead over each rival. It counts as a gain only if the whole interval is above 0"
        ),
        findings=found,
        means=means,
        across_seeds=[*charts.differences(means, means.explanation), *seeds.mean_curves(plan, state)],
        importance=charts.importance(shares),
        boundaries=seeds.boundaries(plan, state),
        compute=_compute(plan, state),
        data=trials.data(state, extra_curves, live) | {"landscapes": landscapes(state, model, shares)},
        plotly=_plotly_script(),
    )


def write_report(folder: Folder, state: State, live: bool) -> None:
    write_text(folder.report, _page(state, live))
