"""A study's results as one page that loads nothing and runs nothing, and as a table."""

import dataclasses
import importlib.resources
import math
import string
from collections.abc import Sequence
from html import escape

import numpy as np

import ruda_jax
from ruda_jax.io.tables import as_text
from ruda_jax.prediction import table
from ruda_jax.study.quality import Limits, Quality

_HEADLINES = {
    "accuracy_deg": ("Accuracy", "{:.1f}°"),
    "precision_deg": ("Precision", "{:.2f}°"),
    "data_loss": ("Data loss", "{:.1%}"),
    "rate_hz": ("Sampling rate", "{:.1f} Hz"),
}
_DETAILS = {
    "accuracy_deg": {"accuracy_px": "{:.0f} px"},
    "precision_deg": {"smooth_precision_deg": "{:.2f}° when smoothed"},
    "data_loss": {
        "no_face": "{:.1%} no face",
        "blinks": "{:.1%} blinks",
        "longest_gap_s": "longest gap {:z.1f} s",
    },
    "rate_hz": {"valid_rate_hz": "{:.1f} Hz valid"},
}


@dataclasses.dataclass(frozen=True)
class Result:
    """One recording.

    Attributes:
      flags: why it is poor, under the name of the figure or the stage at fault.
      charts: as SVG.
      failure: why it has no gaze file.
    """

    name: str
    quality: Quality = dataclasses.field(default_factory=Quality)
    flags: dict[str, str] = dataclasses.field(default_factory=dict)
    charts: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    failure: str = ""

    @property
    def status(self) -> str:
        return "failed" if self.failure else "poor" if self.flags else "ok"

    @property
    def problems(self) -> str:
        return self.failure or "; ".join(self.flags.values())


@dataclasses.dataclass
class Person:
    """`accuracy` and `flags` hold for all their recordings. `notes` are not faults.

    `shape` is their calibration video's width over its height.
    """

    name: str
    results: list[Result] = dataclasses.field(default_factory=list)
    accuracy: dict[str, float] = dataclasses.field(default_factory=dict)
    accuracy_on: str = ""
    shape: float = math.nan
    flags: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


def summary(people: Sequence[Person]) -> bytes:
    """CSV, with a row for each recording."""
    rows = []
    for person in people:
        for result in person.results:
            figures = dataclasses.asdict(result.quality)
            names = {"person": person.name, "recording": result.name, "status": result.status}
            remarks = {"accuracy_on": person.accuracy_on, "problems": result.problems}
            rows.append(
                {column: as_text(text) for column, text in names.items()}
                | {column: _number(value, "{:z.3f}", "") for column, value in figures.items()}
                | {column: as_text(text) for column, text in remarks.items()}
            )
    return table.header(list(rows[0])) + table.encode(rows, list(rows[0]))


def page(name: str, people: Sequence[Person], limits: Limits) -> bytes:
    results = [result for person in people for result in person.results]
    ok, poor, failed = ([r for r in results if r.status == s] for s in ("ok", "poor", "failed"))
    tiles = []
    for figure, (title, form) in _HEADLINES.items():
        values = np.array([getattr(result.quality, figure) for result in results])
        if len(values := values[np.isfinite(values)]):
            extremes = f"{form.format(values.min())} to {form.format(values.max())}"
            tiles.append(_tile(f"Median {title.lower()}", form.format(np.median(values)), extremes))
    listed = "".join(f"<li><b>{escape(r.name)}</b>: {escape(r.failure)}.</li>" for r in failed)
    template = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    text = string.Template(template).substitute(
        name=escape(name),
        counts=f"{len(results)} recording{'s' * (len(results) != 1)}: "
        f'<span class="ok">{len(ok)} ok</span> <span class="poor">{len(poor)} poor</span> '
        f'<span class="failed">{len(failed)} failed</span>',
        medians="".join(tiles),
        failures=listed and f'<section id="failed"><h2>No result</h2><ul>{listed}</ul></section>',
        headings="".join(f'<th class="n">{title}</th>' for title, _ in _HEADLINES.values()),
        rows="\n".join(
            _row(person, result, f"r{i}-{j}")
            for i, person in enumerate(people)
            for j, result in enumerate(person.results)
        ),
        people="\n".join(_section(person, i) for i, person in enumerate(people)),
        limits=", ".join(limits.phrases.values()),
        version=ruda_jax.__version__,
    )
    return text.encode(errors="backslashreplace")


def _row(person: Person, result: Result, anchor: str) -> str:
    name = escape(result.name.removeprefix(f"{person.name}/"))
    cells = [
        f"<th>{escape(person.name) if result is person.results[0] else ''}</th>",
        f"<td>{name}</td>" if result.failure else f'<td><a href="#{anchor}">{name}</a></td>',
    ]
    for figure, (_, form) in _HEADLINES.items():
        value = _number(getattr(result.quality, figure), form)
        cells.append(f'<td class="n{" beyond" * (figure in result.flags)}">{value}</td>')
    # What follows a colon is left to the recording's own section.
    reasons = result.failure or "; ".join(text.split(": ")[0] for text in result.flags.values())
    return f"<tr>{''.join(cells)}<td>{_badge(result)} {escape(reasons)}</td></tr>"


def _section(person: Person, index: int) -> str:
    cards = [_card(person, r, f"r{index}-{j}") for j, r in enumerate(person.results) if r.charts]
    notes = "".join(f'<p class="note">{escape(note)}.</p>' for note in person.notes)
    title = "" if person.name == person.results[0].name else f"<h3>{escape(person.name)}</h3>"
    return f"<section>{title}{notes}{''.join(cards)}</section>" if cards else ""


def _card(person: Person, result: Result, anchor: str) -> str:
    figures, tiles = dataclasses.asdict(result.quality), []

    def remarks(forms: dict[str, str]) -> str:
        """Those that are neither unknown nor nil."""
        return ", ".join(form.format(figures[k]) for k, form in forms.items() if figures[k] > 5e-3)

    for figure, (title, form) in _HEADLINES.items():
        detail = remarks(_DETAILS[figure])
        if figure == "accuracy_deg":
            detail = f"{detail} on {person.accuracy_on}" if person.accuracy else "not calibrated"
        tiles.append(_tile(title, _number(figures[figure], form), detail, figure in result.flags))
    about = remarks({"duration_s": "{:.1f} s", "off_screen": "{:.0%} beyond the screen"})
    title = f"{escape(result.name)} {_badge(result)} <small>{about}</small>"
    flags = "".join(f"<li>{escape(text)}.</li>" for text in result.flags.values())
    return (
        f'<article id="{anchor}"><h4>{title}</h4>'
        f'<ul class="beyond">{flags}</ul><div class="tiles">{"".join(tiles)}</div>'
        f'<div class="charts">{"".join(result.charts)}</div></article>'
    )


def _tile(title: str, value: str, detail: str, beyond: bool = False) -> str:
    style = ' class="beyond"' * beyond
    return (
        f"<div><small>{title}</small><strong{style}>{value}</strong><small>{detail}</small></div>"
    )


def _badge(result: Result) -> str:
    return f'<span class="{result.status}">{result.status}</span>'


def _number(value: float, form: str, missing: str = "\N{EN DASH}") -> str:
    return form.format(value) if math.isfinite(value) else missing
