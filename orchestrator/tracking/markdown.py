"""Text and tables as Markdown, for MLflow's descriptions and for `export`."""

import re

from orchestrator.search.figures import aligned

# An underscore inside a word means nothing, and names are full of them.
_MARKS = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[#+-](?!\d)")
# Not every renderer takes a backslash before the others.
_BACKSLASHED = "\\`*[]_.#+-"


def text(plain: str) -> str:
    """It renders as it is written, on one line."""
    return _MARKS.sub(
        lambda mark: f"\\{mark[0]}" if mark[0] in _BACKSLASHED else f"&#{ord(mark[0])};", " ".join(plain.split())
    )


def table(cells: list[list[str]]) -> str:
    """The first row is the headings."""
    heading, *rows = ([*map(text, row), ""] for row in cells)
    return "\n".join(f"| {line}" for line in aligned([heading, [*["---"] * len(cells[0]), ""], *rows], " | "))


def bullets(cells: list[list[str]]) -> str:
    """A table as a list, whose lines wrap where a block's would push MLflow's side bar off the page."""
    lines = ("; ".join(f"{name} {cell}" for name, cell in zip(cells[0], row, strict=True) if cell) for row in cells[1:])
    return "\n".join(f"- {text(line)}" for line in lines)


def block(cells: list[list[str]]) -> str:
    """A table as preformatted text, since MLflow sets the cells of a real one with no space between them."""
    return "\n".join(f"    {line}" for line in aligned(cells))
