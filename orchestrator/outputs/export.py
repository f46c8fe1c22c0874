"""The table for a paper, as CSV, Markdown or LaTeX. Whatever a user wrote stays text in each."""

import csv
import io
import json
import re
import unicodedata
from typing import Any

from orchestrator.outputs.means import across_seeds
from orchestrator.search import results, standings
from orchestrator.search.standings import Table
from orchestrator.store.state import State
from orchestrator.tracking import markdown

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    # pdfLaTeX stops at these, which are common in the names of settings.
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{digit: f"$_{unicodedata.digit(digit)}$" for digit in "₀₁₂₃₄₅₆₇₈₉"},
}


def table_of(state: State) -> Table:
    """The confirmed configurations; or, where there are none, the search's own."""
    return standings.confirmed(state) if state.verdict and state.verdict.confirmed else across_seeds(state)


def export(state: State, form: str) -> str:
    table = table_of(state)
    if form == "csv":
        return _csv(table)
    settings = {name: list(map(_shown, values)) for name, values in _settings(table).items()}
    columns = [*_roles(table), *settings.items(), ("seeds", [str(row.seeds) for row in table.rows])]
    columns += table.texts().items()
    cells = [list(row) for row in zip(*([heading, *column] for heading, column in columns), strict=True)]
    notes = [table.caption, *results.cautions(state)]
    if form == "markdown":
        return "\n\n".join([markdown.table(cells), *map(markdown.text, notes)]) + "\n"
    return _latex(cells, notes)


def _roles(table: Table) -> list[tuple[str, list[str]]]:
    return [("role", [row.role for row in table.rows])] if any(row.role for row in table.rows) else []


def _settings(table: Table) -> dict[str, list[Any]]:
    """Each setting that some row sets, with its value in every row to which it applies."""
    plan, given = table.plan, dict.fromkeys(name for row in table.rows for name in row.params)
    settings = [plan.settings(row.params) for row in table.rows]
    return {name: [one.get(name) for one in settings] for name in (*plan.spec.space, *given) if name in given}


def _shown(value: Any) -> str:
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _csv(table: Table) -> str:
    """With every digit, since it is for programs."""
    columns: list[tuple[str, list[Any]]] = [*_roles(table), ("seeds", [row.seeds for row in table.rows])]
    for heading, figures in table.figures().items():
        for end in ("mean", "low", "high"):
            columns.append((f"{heading} {end}", [found and getattr(found, end) for found in figures]))
    if any(row.winner_there is not None for row in table.rows):
        columns.append((standings.WINNER_THERE, [row.winner_there for row in table.rows]))
    taken = {heading for heading, _ in columns}
    settings = [(f"settings.{name}" if name in taken else name, values) for name, values in _settings(table).items()]
    columns[len(_roles(table)) : len(_roles(table))] = settings
    rows = zip(*([heading, *column] for heading, column in columns), strict=True)
    csv.writer(text := io.StringIO()).writerows(map(_spreadsheet_cell, row) for row in rows)
    return text.getvalue()


def _spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, even in quotes."""
    value = json.dumps(value) if isinstance(value, dict | list) else value
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value


def latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(mark, mark if mark.isprintable() else " ") for mark in text)
    # Two hyphens would become a dash.
    return re.sub("-(?=-)", "-{}", escaped)


def _latex(cells: list[list[str]], notes: list[str]) -> str:
    """It needs no package."""
    heading, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in cells)
    body = [rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\hline", heading, r"\hline", *rows, r"\hline"]
    caption = rf"\caption{{{latex_text(' '.join(notes))}}}"
    return "\n".join([r"\begin{table}", r"\centering", caption, *body, r"\end{tabular}", r"\end{table}", ""])
