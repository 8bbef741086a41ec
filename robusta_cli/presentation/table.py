"""Numbers as text, and a table as Markdown, CSV and LaTeX. Text stays text in each."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from types import SimpleNamespace
from typing import NamedTuple

from robusta_cli.progress import State

LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bracket would be read as an option
    "±": r"$\pm$",
    "ε": r"$\epsilon$",
    "ℓ": r"$\ell$",
    "∞": r"$\infty$",
    "\n": " ",
}
LATEX_TABLE = r"""\begin{table}
\centering
\caption{%s}
\begin{tabular}{%s}
\hline
%s
\hline
%s
\end{tabular}
\end{table}
"""
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Figure(NamedTuple):
    """CSV and LaTeX get the text alone. Markdown adds the interval, and the published figure."""

    text: str
    bold: bool = False
    published: float | None = None
    value: float | None = None  # of the text, for its gap to the published figure
    interval: Sequence[float] | None = None

    def markdown(self) -> str:
        text = markdown_text(self.text)
        if self.bold:
            text = f"**{text}**"
        if self.interval:
            text += " \\[{:.1f}, {:.1f}\\]".format(*self.interval)
        if self.published is None:
            return text
        gap = "" if self.value is None else f", gap {round(self.value - self.published, 2):+g}"
        return f"{text}<br>*{self.published:g}{gap}*"

    def latex(self) -> str:
        text = latex_text(self.text)
        return rf"\textbf{{{text}}}" if self.bold else text


Cell = str | Figure


def latex_text(text: str) -> str:
    return "".join(LATEX.get(sign, sign) for sign in text)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\|*`<>\[\]$&~]|(?<!\w)_|_(?!\w))", r"\\\1", text).replace("\n", " ")


def inert(cell: object) -> str:
    """Return a cell's text such that a spreadsheet does not take it for a formula."""
    text = str(cell)
    if isinstance(cell, float):  # by far the commonest
        return text
    is_formula = text.lstrip()[:1] in ("=", "+", "-", "@") and text != "-"
    return f"'{text}" if is_formula and not NUMBER.fullmatch(text) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Write CSV in which no cell is a formula."""
    # A carriage return is quoted only where lines end in one, so they do until they are returned.
    writer = csv.writer(SimpleNamespace(write=str))
    return "".join(writer.writerow(map(inert, row)).removesuffix("\r\n") + "\n" for row in rows)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def _figures(self) -> list[list[Figure]]:
        rows = [self.header, *self.rows]
        return [[Figure(c) if isinstance(c, str) else c for c in row] for row in rows]

    def markdown(self) -> str:
        lines = [f"| {' | '.join(map(Figure.markdown, row))} |" for row in self._figures()]
        lines.insert(1, "|---" * len(self.header) + "|")
        parts = [f"### {markdown_text(self.title)}", "\n".join(lines), markdown_text(self.note)]
        return "\n\n".join(parts).rstrip() + "\n"

    def csv(self) -> str:
        return csv_text([figure.text for figure in row] for row in self._figures())

    def latex(self) -> str:
        header, *rows = [" & ".join(map(Figure.latex, row)) + r" \\" for row in self._figures()]
        caption = latex_text(f"{self.title}. {self.note}".strip())
        alignment = "l".ljust(len(self.header), "r")
        return LATEX_TABLE % (caption, alignment, header, "\n".join([*rows, r"\hline"]))


def spread(values: Sequence[float]) -> State | None:
    """Return the mean and the sample standard deviation, or None if nothing was measured."""
    if not values:
        return None
    return {"mean": round(fmean(values), 4), "std": round(stdev(values), 4) if values[1:] else 0.0}


def plus_minus(figure: State | None) -> str:
    return f"{figure['mean']:.1f} ± {figure['std']:.1f}" if figure else "-"


def budget(eps: float | None) -> str:
    """Write 8/255 as people do."""
    if eps is None:
        return "as in the file"
    in_255ths = eps * 255
    is_fraction = abs(in_255ths - round(in_255ths)) < 1e-9 and round(eps, 4) != eps
    return f"{round(in_255ths)}/255" if is_fraction else f"{eps:g}"
