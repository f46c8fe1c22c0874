"""The report's charts that show no single trial, as Plotly figures."""

import html
import textwrap
from dataclasses import dataclass, field
from typing import Any

from orchestrator.outputs.report.trials import COLOURS
from orchestrator.search import standings
from orchestrator.search.figures import rounded
from orchestrator.spec.plan import describe

Trace = dict[str, Any]


@dataclass
class Chart:
    title: str
    data: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    height: int = 340


def axes(x: str, y: str) -> dict[str, Any]:
    # Plotly reads some HTML in its labels.
    titles = {"xaxis": html.escape(x), "yaxis": html.escape(y)}
    return {axis: {"title": {"text": text}, "zeroline": False, "automargin": True} for axis, text in titles.items()}


def _rows(labels: list[str], title: str) -> dict[str, Any]:
    """A layout with a row for each label, from the top down. Labels need not differ."""
    wrapped = ["<br>".join(map(html.escape, textwrap.wrap(label, 44, max_lines=2))) for label in labels]
    layout = axes(title, "")
    ticks = {"tickvals": list(range(len(labels))), "ticktext": wrapped, "range": [len(labels) - 0.5, -0.5]}
    layout["yaxis"] |= ticks | {"showgrid": False, "fixedrange": True}
    return layout | {"showlegend": False}


def differences(table: standings.Table, title: str, most: int = 24) -> list[Chart]:
    found = [(row, row.difference) for row in table.rows if row.difference and row.difference.low is not None][:most]
    if not found:
        return []
    bars = {
        "array": [(one.high or 0.0) - one.mean for _, one in found],
        "arrayminus": [one.mean - (one.low or 0.0) for _, one in found],
    }
    points = {
        "x": [one.mean for _, one in found],
        "y": list(range(len(found))),
        "error_x": bars,
        "mode": "markers",
        "marker": {"size": 10, "color": COLOURS[0]},
        "text": [rounded(one, "+") for _, one in found],
        "hoverinfo": "text",
        "customdata": [standings.run_key(row.params) for row, _ in found],
    }
    layout = _rows([describe(row.params) for row, _ in found], f"{table.difference}, with its 95% interval")
    layout["xaxis"] |= {"zeroline": True, "zerolinewidth": 2}
    # An invisible point keeps 0 clear of the edge.
    zero = {"x": [0], "y": [0], "mode": "markers", "marker": {"opacity": 0}, "hoverinfo": "skip"}
    return [Chart(title, [points, zero], layout, 90 + 36 * len(found))]


def importance(shares: dict[str, float]) -> list[Chart]:
    if len(shares) < 2:
        return []
    names = sorted(shares, key=shares.__getitem__, reverse=True)
    bars: Trace = {
        "type": "bar",
        "orientation": "h",
        "x": [shares[name] for name in names],
        "y": list(range(len(names))),
    }
    bars |= {"marker": {"color": COLOURS[0]}, "texttemplate": "%{x:.0%}", "hoverinfo": "skip"}
    layout = _rows(names, "share of the variation that involves it")
    layout["xaxis"]["tickformat"] = ".0%"
    return [Chart("Which settings move the result", [bars], layout, 90 + 28 * len(names))]
