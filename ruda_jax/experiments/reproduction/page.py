"""The report as one HTML page, which holds its plots and loads nothing."""

import base64
import io
import textwrap
from html import escape

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ruda_jax.experiments.reproduction.results import Cell, Filled

_OURS, _PAPER = "#1f66b3", "#c4580a"
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
  body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: white;
         max-width: 76rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
  h2 { font-size: 1.1rem; margin-top: 2.5rem; }
  section { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start; overflow-x: auto; }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
  th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #d8dce0; }
  td, th[scope=row] { white-space: nowrap; }
  th[scope=row] { text-align: left; font-weight: normal; }
  img { max-width: 100%; }
</style>"""


def html(title: str, tables: list[Filled], notes: list[str]) -> str:
    lines = [_HEAD, _tag("title", title), _tag("h1", title)]
    lines += ["<ul>", *(_tag("li", note) for note in notes), "</ul>"]
    for filled in tables:
        heading, *rows = filled.grid()
        lines += [_tag("h2", filled.title), "<section><table>"]
        lines.append("<tr>" + "".join(_tag("th", name, " scope=col") for name in heading))
        for label, *cells in rows:
            lines.append(f"<tr>{_tag('th', label, ' scope=row')}")
            lines += [_tag("td", cell) for cell in cells]
        source = f"data:image/svg+xml;base64,{base64.b64encode(_plot(filled)).decode()}"
        lines.append(f'</table><img alt="Plot of {filled.table.name}" src="{source}"></section>')
    return "\n".join(lines) + "\n</html>\n"


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(text)}</{name}>"


def _plot(filled: Filled) -> bytes:
    """A panel for each task, with a line for each row."""
    labels, count = [row.label for row in filled.table.rows], len(filled.columns)
    figure = Figure((3.2 + 2.3 * count, 1.4 + 0.28 * len(labels)), layout="constrained")
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    for axes, (task, cells) in zip(panels, filled.columns.items(), strict=True):
        for line, cell in enumerate(cells):
            _draw(axes, line, cell)
        axes.set_title(textwrap.fill(task.name, 34), size=10, parse_math=False)
        axes.set_xlabel(f"{filled.table.measure} (degrees)")
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    marks = {mark.get_label(): mark for axes in panels for mark in axes.lines}
    shown = {name: mark for name, mark in marks.items() if not str(name).startswith("_")}
    if shown:
        figure.legend(
            handles=list(shown.values()), loc="outside lower right", ncols=3, frameon=False
        )
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()


def _draw(axes: Axes, line: int, cell: Cell) -> None:
    if cell.published:
        axes.plot(cell.published, line, "D", color=_PAPER, fillstyle="none", label="paper")
    if cell.deviation is not None:
        axes.plot(cell.values, [line] * len(cell.values), "|", color="0.45", ms=11, label="seeds")
    if cell.mean is not None:
        axes.errorbar(cell.mean, line, xerr=cell.deviation, fmt="none", color=_OURS)
        axes.plot(cell.mean, line, "o", color=_OURS, ms=5, label="mean ± deviation")
