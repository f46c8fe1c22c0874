"""The view on which MLflow's interface opens: the winner, the candidates, then the trials, with the columns that matter."""

import json
from typing import Any
from urllib.parse import quote, urlencode

from orchestrator.spec.plan import Plan
from orchestrator.tracking import names, order
from orchestrator.tracking.runs import SWEEP_TAG

#: Names a run's folder, where several sweeps are shown together.
LABEL_TAG = "sweep"
# The whole view must fit in one tag, and it names each column twice.
_LONGEST_COLUMNS = 2100
_NAME, _RESULT = "attributes.`Run Name`", "tags.`result`"
_TRAINING = {"workflowType": "machine_learning"}


def _key(sweep_id: str) -> str:
    """The id of a copied folder's runs has an ending of its own."""
    return f"sweep-{sweep_id[:8]}{sweep_id[32:]}"


def _columns(plan: Plan) -> list[str]:
    traits, objective = plan.traits, plan.objective
    # A pruned trial has no `objective`, so a script's own name for it is where its last score shows.
    metrics = [objective.metric if traits.kind != "task" else None, objective.test]
    metrics += [*traits.shown_settings, *traits.shown_metrics]
    others = [name for name in plan.spec.space if name not in (traits.group, *traits.shown_settings)]
    columns = [f"metrics.`{name}`" for name in (names.OBJECTIVE, *map(names.metric, filter(None, metrics)))]
    columns += [f"params.`{names.key(name)}`" for name in others]
    return [_RESULT, *columns, *(f"tags.`{names.key(name)}`" for name in filter(None, (traits.group, "state")))]


def _search(sweep_id: str | None) -> dict[str, Any]:
    ours = f"tags.`{SWEEP_TAG}` = '{sweep_id}'" if sweep_id else ""
    return {"searchFilter": ours, "orderByKey": f"tags.`{order.TAG}`", "orderByAsc": True}


def _view(plans: list[Plan], sweep_id: str | None) -> dict[str, Any]:
    """`sweep_id` picks the sweep out of an experiment that may hold others."""
    columns = [f"tags.`{LABEL_TAG}`"] if len(plans) > 1 else []
    columns += dict.fromkeys(column for plan in plans for column in _columns(plan))
    while len(json.dumps(columns)) > _LONGEST_COLUMNS:
        columns.pop()
    widths = {_NAME: 250, _RESULT: 250}
    return _search(sweep_id) | {"selectedColumns": columns, "columnOrder": [_NAME, *columns], "columnWidths": widths}


def experiment_tags(plan: Plan, sweep_id: str) -> dict[str, str]:
    view = _view([plan], sweep_id if plan.spec.tracking.uri else None)
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{_key(sweep_id)}": json.dumps(view),
    }


def fragment(sweep_id: str, experiment: str) -> str:
    """Of an address on a tracking server."""
    return f"#/experiments/{experiment}/runs?{urlencode(_TRAINING | {'viewStateShareKey': _key(sweep_id)})}"


def landing(plans: list[Plan], experiment: str, sweep_id: str | None) -> str:
    """A page that makes the view the browser's own, and goes on to it.

    MLflow forgets a shared view's columns at the first reload. What it finds in local storage it keeps. The order is
    in the address as well, so a version that stores these under other names still opens on the winner.
    """
    stored = {
        f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState': _view(plans, sweep_id),
        "mlflow.workflowType_v1": _TRAINING["workflowType"],
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
    }
    query = urlencode(_TRAINING | _search(sweep_id) | {"orderByAsc": "true"}, quote_via=quote)
    both = json.dumps([stored, f"#/experiments/{experiment}/runs?{query}"]).replace("<", r"\u003c")
    return f"""<!doctype html><script>
const [stored, view] = {both};
try {{
  for (const key in stored) localStorage.setItem(key, JSON.stringify(stored[key]));
}} finally {{
  location.replace("/" + (location.hash || view));
}}
</script>"""
