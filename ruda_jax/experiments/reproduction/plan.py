"""From the cells of the tables to the runs that fill them. Equal runs share a folder."""

import copy
import dataclasses
import pathlib
import re
from collections.abc import Iterable, Sequence

from etils import epath
from ml_collections import ConfigDict

from ruda_jax.experiments import comparisons
from ruda_jax.experiments.reproduction import recipe, tables, tasks
from ruda_jax.experiments.reproduction.tables import Changes, Row, Table
from ruda_jax.experiments.reproduction.tasks import Task
from ruda_jax.io import files, folders
from ruda_jax.training.methods import MethodFactory

_RECORD, _RUNS = "reproduce.json", "runs"


@dataclasses.dataclass(frozen=True)
class Run:
    """One piece of work, which is finished once its folder holds `result.json`.

    Attributes:
      action: `train`, `evaluate`, `adapt`, `fine-tune` or `spread`.
      start: the source model's training, for every other action.
      factory: the method, for `adapt`.
    """

    folder: epath.Path
    action: str
    config: ConfigDict = dataclasses.field(compare=False)
    task: Task = dataclasses.field(compare=False)
    start: "Run | None" = None
    factory: MethodFactory | None = dataclasses.field(default=None, compare=False)

    @property
    def result_file(self) -> epath.Path:
        return self.folder / "result.json"

    @property
    def finished(self) -> bool:
        return self.result_file.exists()


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """All that a work folder's tables are made from.

    Attributes:
      config: the paper's method, at the size asked for.
      left_out: a sentence on each of the paper's tasks that lacks a dataset.
      seeds: how many times each adaptation is run. Each source model is trained once.
    """

    workdir: epath.Path
    config: ConfigDict
    tasks: list[Task]
    left_out: list[str]
    seeds: int
    methods: dict[str, MethodFactory]
    tables: dict[str, Table]

    def runs(self, wanted: Iterable[Table]) -> list[Run]:
        """Each distinct run once. Those that can share a compiled step follow one another."""
        ordered: list[Run] = []
        for table in wanted:
            runs = [run for row in table.rows for t in self.tasks for run in self.cell(row, t)]
            ordered += [run.start for run in runs if run.start] + runs
        return list(dict.fromkeys(ordered))

    def cell(self, row: Row, task: Task) -> list[Run]:
        """The runs whose results the cell averages."""
        start = self._training(row, task)
        folder = start.folder / _slug(task.target.name)
        if row.adapt is None:
            return [Run(folder / "unadapted", "evaluate", start.config, task, start)]
        config = copy.deepcopy(start.config)
        name = _change(config.adapt, row.adapt)
        # The faces that a run learns from are not evaluated, so some must be left.
        config.adapt.images = min(config.adapt.images, len(task.target.faces) // 2)
        factory = self.methods.get(config.adapt.method)
        if factory and (code := factory(config.adapt, 1).code):
            name += f"-{code}"
        action = "adapt" if factory else config.adapt.method
        runs = []
        for seed in range(config.seed, config.seed + self.seeds):
            seeded = ConfigDict({**config, "seed": seed})
            runs.append(Run(folder / name / f"seed-{seed}", action, seeded, task, start, factory))
        return runs

    def name(self, run: Run) -> str:
        return run.folder.relative_to(self.workdir / _RUNS).as_posix()

    def _training(self, row: Row, task: Task) -> Run:
        config = copy.deepcopy(self.config)
        config.update(task.source.as_role("source") | task.target.as_role("target"))
        if row.resnet50:
            config.model.update(recipe.resnet50(config.model))
        backbone = pathlib.Path(config.model.architecture).stem  # It may be a Python file.
        name = f"{backbone}-{_change(config.train, row.train)}"
        return Run(self.workdir / _RUNS / _slug(task.source.name) / name, "train", config, task)


def open_study(
    config: ConfigDict,
    workdir: epath.PathLike,
    *,
    data: epath.PathLike | None = None,
    seeds: int = 5,
    own_methods: Sequence[str] = (),
) -> Study:
    """Opens the datasets, and checks that the work folder holds no other study.

    Args:
      config: if it names a source and a target, they are the one task.
      data: otherwise the folder of the paper's datasets, or None for the rendered pair.
      own_methods: files with further rows for Table 2.
    """
    workdir, config = epath.Path(workdir), recipe.at_size_of(config)
    methods = comparisons.METHODS | {file: comparisons.find(file) for file in own_methods}
    record = {"settings": recipe.size(config)}
    _pin(workdir, record)  # Before any rendering.
    left_out: list[str] = []
    if config.source or config.target:
        pairs = [tasks.configured(config)]
    elif data is None:
        pairs = [tasks.rendered(config, workdir / "data")]
    else:
        pairs, left_out = tasks.of_paper(config, epath.Path(data))
    fingerprints = {
        f"{role} {_slug(side.name)}": side.faces.fingerprint
        for task in pairs
        for role, side in (("source", task.source), ("target", task.target))
    }
    _pin(workdir, record | {"datasets": fingerprints})
    every_table = tables.tables(config, own_methods)
    return Study(workdir, config, pairs, left_out, seeds, methods, every_table)


def _pin(workdir: epath.Path, record: folders.Record) -> None:
    """Once a run has started, values may be added, but neither changed nor dropped."""

    def added(stored: folders.Record, wanted: folders.Record) -> folders.Record:
        return {section: values | stored.get(section, {}) for section, values in wanted.items()}

    file = workdir / _RECORD
    with folders.claim(file, record, [_RUNS], reserved=["report.*"], reconcile=added) as (old, _):
        files.write_json(file, (old or {}) | record)


def _change(section: ConfigDict, changes: Changes) -> str:
    """Applies the changes, and names the result by its method and by those that had an effect."""
    effective = [f"{k}-{v}" for k, v in changes.items() if k != "method" and section[k] != v]
    section.update(changes)
    return "-".join([_slug(pathlib.Path(section.method).stem), *effective])


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")[:60] or "unnamed"
