"""What a study has measured, in the form that every report format shows."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence

from ruda_jax.experiments.reproduction import recipe
from ruda_jax.experiments.reproduction.plan import Study
from ruda_jax.experiments.reproduction.tables import PAPER_TASKS, Row, Table, backbone_name
from ruda_jax.experiments.reproduction.tasks import Domain, Task
from ruda_jax.io import files


@dataclasses.dataclass(frozen=True)
class Cell:
    """In degrees.

    Attributes:
      values: one for each seed, or none at all if any of its runs failed.
      faces: how many each value was measured on.
      published: only on the paper's own tasks.
    """

    values: list[float]
    faces: list[int]
    published: float | None

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __str__(self) -> str:
        shown = (f"{x:.2f}" for x in (self.mean, self.deviation) if x is not None)
        return " ± ".join(shown) or "failed"


@dataclasses.dataclass(frozen=True)
class Filled:
    """A table with each task's cells, in the order of its rows."""

    table: Table
    columns: dict[Task, list[Cell]]

    @property
    def title(self) -> str:
        data = " Rendered data." if any(map(_rendered, self.columns)) else ""
        table = self.table
        return f"{table.name}. {table.caption}: {table.measure} in degrees.{data}"

    def grid(self) -> list[list[str]]:
        """Rows of plain text, the heading first."""
        columns = [["", *(row.label for row in self.table.rows)]]
        for task, cells in self.columns.items():
            columns.append([task.name, *map(str, cells)])
            if any(cell.published for cell in cells):
                columns.append(
                    ["paper", *(f"{c.published:.2f}" if c.published else "" for c in cells)]
                )
        return [list(row) for row in zip(*columns, strict=True)]


def collect(study: Study, wanted: Sequence[Table]) -> list[Filled]:
    """The wanted tables, and any other whose runs are all finished."""
    return [
        Filled(table, {t: [_cell(study, row, t) for row in table.rows] for t in study.tasks})
        for table in study.tables.values()
        if table in wanted or all(run.finished for run in study.runs([table]))
    ]


def notes(study: Study) -> Iterator[str]:
    """What a reader must know to compare these figures with others."""
    for task in study.tasks:
        warning = " Rendered faces say little about real ones." if _rendered(task) else ""
        source, target = _subset(task.source), _subset(task.target)
        yield f"{task.name}: trained on {source}; evaluated on {target}.{warning}"
    yield from study.left_out
    yield (
        f"Each source model is trained once. Adaptation is repeated with {study.seeds} "
        f"seed{'s' * (study.seeds > 1)}; a cell gives their mean ± standard deviation. Each seed "
        f"draws its own {study.config.adapt.images:,} target faces (five times as many for ADDA "
        "and DAGEN), or half of the target if that is fewer, and its error leaves those faces out."
    )
    model = study.config.model
    second = recipe.resnet50(model).get("width", model.width)
    yield (
        f"The backbone is {backbone_name(model.architecture)} at width {model.width}. "
        f"Table 1's ResNet-50 has width {second}."
    )
    if changed := recipe.departures(study.config):
        listed = ", ".join(f"{name}={value}" for name, value in changed.items())
        yield f"These settings differ from the paper's: {listed}."
    if any(task.target.public_name == "EYEDIAP" for task in study.tasks):
        yield "The paper's 6,400 EYEDIAP frames are not listed in public, so ours are other frames."


def _cell(study: Study, row: Row, task: Task) -> Cell:
    runs = study.cell(row, task)
    complete = all(run.finished for run in runs)
    results = [files.read_json(run.result_file) for run in runs] if complete else []
    published = dict(zip(PAPER_TASKS, row.published, strict=False))
    return Cell(
        [result["degrees"] for result in results],
        [result["faces"] for result in results],
        published.get((task.source.public_name or "", task.target.public_name or "")),
    )


def _subset(side: Domain) -> str:
    faces = side.faces
    details = [f"split {faces.split}", f"{len(set(faces.subjects)):,} subjects"]
    details += [
        f"{name[1:]} {side.fields[name]}" for name in ("_subjects", "_ids") if side.fields[name]
    ]
    if not side.rendered:
        details += [f"{name} {value}" for name, value in faces.settings.items()]
    return f"{len(faces):,} faces of {side.name} ({', '.join(details)})"


def _rendered(task: Task) -> bool:
    return task.source.rendered or task.target.rendered
