"""A saved view in MLflow's interface: the sweep's trials, best first, with the columns that matter."""

import json

from orchestrator.spec.plan import Plan
from orchestrator.tracking.runs import SWEEP_TAG


def _key(sweep_id: str) -> str:
    return f"sweep-{sweep_id[:8]}"


def experiment_tags(plan: Plan, sweep_id: str) -> dict[str, str]:
    searched = [name for name in plan.spec.space if name not in ("penalty", "lambda1", "lambda2")]
    columns = [f"metrics.`{name}`" for name in ("objective", "lambda1", "lambda2", "balance/ratio")]
    columns += [f"params.`{name}`" for name in searched] + [f"tags.`{name}`" for name in ("state", "penalty", "winner")]
    # A server's experiment may hold other sweeps.
    ours = f" and tags.`{SWEEP_TAG}` = '{sweep_id}'" if plan.spec.tracking.uri else ""
    view = {
        "searchFilter": f"tags.phase = 'search'{ours}",
        "orderByKey": "metrics.`objective`",
        "orderByAsc": not plan.traits.maximize,
        "selectedColumns": columns,
    }
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{_key(sweep_id)}": json.dumps(view),
    }


def path(sweep_id: str, experiment: str) -> str:
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_key(sweep_id)}"
