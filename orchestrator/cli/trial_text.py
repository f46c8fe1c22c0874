"""A trial in words."""

import datetime
import json
import shlex
from typing import Any

from orchestrator.cli import text
from orchestrator.spec.plan import Plan, describe

_ROWS, _COLUMNS = 12, 5


def as_text(found: dict[str, Any], plan: Plan) -> str:
    others = {name: value for name, value in found["settings"].items() if name not in found["params"]}
    point = found["params"] | found["seeds"]
    where = ", ".join(filter(None, [found["node"], found["device"]]))
    facts = {
        "Repeats": found["repeats"],
        "Parameters": found["params"] and " ".join(f"{name}={value}" for name, value in found["params"].items()),
        "Other settings": others and describe(others),
        "Node": where and f"{where}; {found['seconds']:,.1f} s of training",
        "Test": found["test"] and " ".join(f"{name}={value:.4g}" for name, value in found["test"].items()),
        "Weights" if plan.traits.pauses else "Its folder": found["weights"] or "not kept",
        "Log": found["log"],
        "MLflow run": found["mlflow_run_id"],
        "Run it alone": f"add to the sweep's command: --one {shlex.quote('include=' + json.dumps([point]))}",
    }
    workers = [found["worker"]] if found["worker"] else []
    blocks = [
        [_headline(found), *(f"{label}: {value}" for label, value in facts.items() if value)],
        text.worker_lines(workers) + text.starved_lines(workers),
        _curve(found, plan),
        [_failure(failure) for failure in found["failures"]],
        [found["traceback"] or found["error"]] if found["error"] else [],
    ]
    return "\n\n".join("\n".join(block).rstrip() for block in blocks if block)


def _headline(found: dict[str, Any]) -> str:
    line = f"{found['trial']} is {found['state']}"
    if found["objective"] is not None:
        line += f", with {found['metric']} {found['objective']:.4g} after epoch {found['epochs']}"
    return line + (f": rank {found['rank']} in the search" if found["rank"] else "")


def _curve(found: dict[str, Any], plan: Plan) -> list[str]:
    """Evenly spaced epochs, the first and the last among them."""
    if not (curve := found["curve"]):
        return []
    ordered = dict.fromkeys(["epoch", found["metric"], "train/loss", *plan.traits.shown_metrics, *curve[-1]])
    names = [name for name in ordered if name in curve[-1]][: _COLUMNS + 1]
    chosen = sorted({round(row * (len(curve) - 1) / (_ROWS - 1)) for row in range(_ROWS)})
    rows = [[f"{curve[row][name]:.5g}" if name in curve[row] else "" for name in names] for row in chosen]
    hidden = len(chosen) < len(curve) or len(names) < len(curve[-1])
    return text.table([names, *rows]) + ["--json gives every epoch and metric."] * hidden


def _failure(failure: dict[str, Any]) -> str:
    when = datetime.datetime.fromtimestamp(failure["time"]).isoformat(" ", "seconds")
    return f"{when} on {failure['node']}, {failure['cause']}: {failure['message']}"
