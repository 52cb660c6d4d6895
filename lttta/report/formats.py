"""The report as Markdown, CSV, LaTeX and HTML. Users' text stays text in each."""

import re
from dataclasses import replace
from pathlib import Path

import jinja2
import pandas as pd

from lttta.files import as_text, atomic
from lttta.report import charts
from lttta.report.published import published
from lttta.report.tables import SUMMARY, Cell, Grid, Report, visits
from lttta.runs.results import SCORES, TASK_SCORES

FORMAT = 1
MAX_COLUMNS = 16
LATEX_ROWS = 45
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # Braces keep a bracket or a star from becoming an argument of the row end before it.
    **{char: f"{{{char}}}" for char in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"±": r"$\pm$", "×": r"$\times$"},
}
MEASURES = ("trainable", *SUMMARY)
CSV_COLUMNS = (
    *("format", "stream", "protocol", "method", "scope", "domain", "runs"),
    *(name for key in MEASURES for name in (key, f"{key}_sd")),
    *("published_error", "published_source", "run_names", "notes"),
    *(name for key in TASK_SCORES for name in (key, f"{key}_sd")),
)


def write_all(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, render in {"md": markdown, "csv": spreadsheet, "tex": latex, "html": html}.items():
        with atomic(folder / f"report.{suffix}") as temporary:
            temporary.write_bytes(render(report).encode())


def _blocks(grid: Grid) -> list[Grid]:
    return grid.split(-(-(len(grid.header) - grid.labels) // MAX_COLUMNS))


def markdown(report: Report) -> str:
    parts = ["# lttta report"]
    for section in report.sections:
        parts += [f"## {_md(section.title)}", _md(section.lead)]
        for grid in section.grids:
            parts += [f"### {grid.title}", *map(_md_table, _blocks(grid))]
        parts.append("\n".join(f"- {_md(note)}" for note in section.notes))
    if report.index.rows:
        parts += ["## Runs", _md_table(report.index)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _md(text: str) -> str:
    # An underscore inside a word is not emphasis, and names like bn_adapt stay legible.
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _md_table(grid: Grid) -> str:
    rule = ["---" if i < grid.labels else "--:" for i in range(len(grid.header))]
    body = [[f"**{c}**" if c.best else _md(str(c)) for c in row] for row in grid.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [[*map(_md, grid.header)], rule, *body])


def spreadsheet(report: Report) -> str:
    """Unrounded: a line for each row's mean, each of its domains, and each thing left out."""
    lines: list[dict[str, object]] = []
    for number, section in enumerate(report.streams, 1):
        for row in section.stream.rows if section.stream else []:
            shared = {"stream": number, "method": row.label, "runs": len(row.runs)}
            mean: dict[str, object] = {
                "scope": "mean",
                "protocol": section.lead,
                "run_names": "; ".join(run.name for run in row.runs),
                "notes": " ".join(section.notes),
            }
            if figure := published(row):
                mean["published_error"] = figure.error
                mean["published_source"] = f"{figure.source}, {figure.place}"
            numbers = {key: row.number(key) for key in (*MEASURES, *TASK_SCORES)}
            lines.append({**shared, **mean, **_with_spread(numbers)})
            scores = {metric: row.by(visits, metric) for metric in (*SCORES, *TASK_SCORES)}
            for domain in scores["error"]:
                numbers = {metric: scores[metric][domain] for metric in scores}
                lines.append(
                    {**shared, "scope": "domain", "domain": domain, **_with_spread(numbers)}
                )
    for scope, remarks in (("left out", report.left_out), ("answer", report.answer)):
        lines += [{"scope": scope, "notes": note} for note in (remarks.notes if remarks else [])]
    safe = [{k: as_text(v) if isinstance(v, str) else v for k, v in line.items()} for line in lines]
    # As objects, so that a column of counts with a gap in it does not turn to floats.
    table = pd.DataFrame(safe, columns=CSV_COLUMNS, dtype=object).assign(format=FORMAT)
    return table.to_csv(index=False, lineterminator="\r\n")


def _with_spread(numbers: dict[str, tuple]) -> dict[str, object]:
    return {
        name: value
        for key, pair in numbers.items()
        for name, value in zip((key, f"{key}_sd"), pair, strict=True)
    }


def latex(report: Report) -> str:
    parts = [r"% To \input in a document that has \usepackage{booktabs,graphicx}."]
    for section in report.sections:
        parts.append(rf"\paragraph{{{_tex(section.title)}}} {_tex(section.lead)}")
        for grid in section.grids:
            parts += _tex_tables(grid)
        if section.notes:
            items = (rf"\item {_tex(note)}" for note in section.notes)
            parts.append("\n".join([r"\begin{itemize}", *items, r"\end{itemize}"]))
    return "\n\n".join([*parts, *_tex_tables(report.index)]) + "\n"


def _tex(text: str) -> str:
    return text.translate(str.maketrans(LATEX))


def _tex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{cell.text}}}" if cell.best else _tex(cell.text)
    return text + (rf"{{\scriptsize$\pm${cell.spread}}}" if cell.spread else "")


def _tex_tables(grid: Grid) -> list[str]:
    """Not floats: LaTeX runs out of those, and a report may have hundreds of tables."""
    pages = [
        replace(block, rows=block.rows[start : start + LATEX_ROWS])
        for block in _blocks(grid)
        for start in range(0, len(block.rows), LATEX_ROWS)
    ]
    return [
        "\n".join(
            [
                rf"\begin{{center}}\small {_tex(page.title)}\par\nopagebreak\smallskip",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{('l' * page.labels).ljust(len(page.header), 'r')}}}",
                r"\toprule",
                " & ".join(map(_tex, page.header)) + r" \\",
                r"\midrule",
                *(" & ".join(map(_tex_cell, row)) + r" \\" for row in page.rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{center}",
            ]
        )
        for page in pages
    ]


def html(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lttta.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html")
    return page.render(report=report, charts=charts, blocks=_blocks)
