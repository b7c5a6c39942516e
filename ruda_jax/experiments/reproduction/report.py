"""The report as Markdown, LaTeX and CSV. In each, the names of datasets and files stay text."""

import csv
import io
import re
from collections.abc import Sequence

from ruda_jax.experiments.reproduction import page, results
from ruda_jax.experiments.reproduction.plan import Study
from ruda_jax.experiments.reproduction.results import Filled
from ruda_jax.experiments.reproduction.tables import Table
from ruda_jax.io import files
from ruda_jax.io.tables import as_text

_TITLE = "The RUDA paper's experiments, run by ruda_jax"
_LATEX = str.maketrans(
    {
        **{symbol: f"\\{symbol}" for symbol in "#$%&_{}"},
        **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # After `\\` they would be its options.
        **{symbol: f"${symbol}$" for symbol in "<>|"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "→": r"$\rightarrow$",
        "±": r"$\pm$",
        "°": r"$^\circ$",
    }
)


def write(study: Study, wanted: Sequence[Table]) -> None:
    tables, notes = results.collect(study, wanted), list(results.notes(study))
    texts = {
        "md": _markdown(tables, notes),
        "tex": _latex(tables, notes),
        "csv": _csv(tables),
        "html": page.html(_TITLE, tables, notes),
    }
    for suffix, text in texts.items():
        with files.atomic(study.workdir / f"report.{suffix}") as temporary:
            temporary.write_bytes(text.encode(errors="backslashreplace"))


def _markdown(tables: list[Filled], notes: list[str]) -> str:
    def text(raw: str) -> str:
        escaped = re.sub(r"[\\`*\[\]|$~]|(?<![^\W_])_|^[#+-]", r"\\\g<0>", " ".join(raw.split()))
        return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    lines = [f"# {_TITLE}", "", *(f"- {text(note)}" for note in notes)]
    for filled in tables:
        grid = filled.grid()
        heading, *rows = (f"| {' | '.join(map(text, row))} |" for row in grid)
        rule = "|---|" + "---:|" * (len(grid[0]) - 1)
        lines += ["", f"## {filled.title}", "", heading, rule, *rows]
    return "\n".join(lines) + "\n"


def _latex(tables: list[Filled], notes: list[str]) -> str:
    """A fragment for `\\input`, which needs no package."""

    def text(raw: str) -> str:
        return " ".join(raw.split()).translate(_LATEX)

    lines = [f"{text(note)}\n" for note in notes]
    for filled in tables:
        names, *body = filled.grid()
        # Tasks take two lines, so that all four fit across a page.
        stacked = ["\\\\".join(map(text, re.split("(?=→)", name))) for name in names]
        grid = [
            [rf"\shortstack[r]{{{name}}}" for name in stacked],
            *([*map(text, r)] for r in body),
        ]
        heading, *rows = (" & ".join(row) + r" \\" for row in grid)
        lines += [
            r"\begin{table*}\centering\footnotesize\setlength\tabcolsep{4pt}",
            rf"\caption{{After the paper's {text(filled.title)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(names) - 1)}}}",
            *(r"\hline", heading, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            "\\end{table*}\n",
        ]
    return "\n".join(lines)


def _csv(tables: list[Filled]) -> str:
    """One line for each cell. The last two columns list its seeds' values."""
    output = io.StringIO()
    writer = csv.writer(output)
    names = "table row source target measure mean_deg std_deg paper_deg runs values_deg faces"
    writer.writerow(names.split())
    for filled in tables:
        for task, cells in filled.columns.items():
            for row, cell in zip(filled.table.rows, cells, strict=True):
                labels = (filled.table.name, row.label, task.source.name, task.target.name)
                writer.writerow(
                    [
                        *map(as_text, labels),
                        filled.table.measure,
                        *(x and round(x, 4) for x in (cell.mean, cell.deviation, cell.published)),
                        len(cell.values),
                        " ".join(f"{value:.4f}" for value in cell.values),
                        " ".join(map(str, cell.faces)),
                    ]
                )
    return output.getvalue()
