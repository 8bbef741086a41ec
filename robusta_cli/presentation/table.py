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
    "*": "{*}",  # and a star as part of the break
    "±": r"$\pm$",
    "ε": r"$\epsilon$",
    "ℓ": r"$\ell$",
    "∞": r"$\infty$",
    "\n": " ",
}
# With graphicx loaded, a table that is too wide shrinks to the line.
LATEX_TABLE = r"""\begin{table}
\centering
\caption{%s}
\label{tab:%s}
\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%s}
\hline
%s
\hline
%s
\hline
\end{tabular}}
\par\smallskip{\footnotesize %s\par}
\end{table}
"""
LONGEST_UNWRAPPED = 45
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Figure(NamedTuple):
    text: str
    bold: bool = False
    published: float | None = None
    italic: bool = False

    def markdown(self) -> str:
        stars = "*" * (2 * self.bold + self.italic)
        return stars + markdown_text(self.text) + stars

    def latex(self) -> str:
        text = latex_text(self.text)
        if self.italic:
            return rf"\textit{{{text}}}"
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


def _published_line(row: Sequence[Figure]) -> list[Figure]:
    line = [Figure("published", italic=True)]
    for figure in row[1:]:
        has_one = figure.published is not None
        line.append(Figure(f"{figure.published:g}", italic=True) if has_one else Figure(""))
    return line


def _latex_column(column: Sequence[Figure]) -> str:
    texts = [figure.text for figure in column[1:]]
    if max(map(len, texts), default=0) > LONGEST_UNWRAPPED:
        return "p{5cm}"
    return "l" if any(text[:1].isalpha() for text in texts) else "r"


@dataclass(frozen=True)
class Table:
    """CSV holds our figures alone. Markdown and LaTeX set the published ones beneath them."""

    name: str  # as in `table03`, if it has a number
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def _lines(self, with_published: bool = True) -> list[list[Figure]]:
        lines = []
        for row in (self.header, *self.rows):
            line = [Figure(cell) if isinstance(cell, str) else cell for cell in row]
            lines.append(line)
            if with_published and any(figure.published is not None for figure in line):
                lines.append(_published_line(line))
        return lines

    def markdown(self) -> str:
        lines = [f"| {' | '.join(map(Figure.markdown, line))} |" for line in self._lines()]
        lines.insert(1, "|---" * len(self.header) + "|")
        numbered = re.fullmatch(r"table(\d+)", self.name)
        title = f"Table {int(numbered[1])}: {self.title}" if numbered else self.title
        parts = [f"### {markdown_text(title)}", "\n".join(lines), markdown_text(self.note)]
        return "\n\n".join(parts).rstrip() + "\n"

    def csv(self) -> str:
        return csv_text([figure.text for figure in line] for line in self._lines(False))

    def latex(self) -> str:
        lines = self._lines()
        header, *rows = [" & ".join(map(Figure.latex, line)) + r" \\" for line in lines]
        columns = "".join(map(_latex_column, zip(*lines, strict=True)))
        caption = latex_text(self.title)
        body = "\n".join(rows)
        return LATEX_TABLE % (caption, self.name, columns, header, body, latex_text(self.note))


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
