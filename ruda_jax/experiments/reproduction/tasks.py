"""The source and target pairs to run: the paper's four, the config's own, or the rendered one."""

import dataclasses
import itertools
import os

from etils import epath
from ml_collections import ConfigDict

from ruda_jax.data import Dataset, layout, write_dataset
from ruda_jax.data_prep import synthetic
from ruda_jax.errors import UserError
from ruda_jax.training import selection

# The paper's datasets, by their folder in `--data`.
SOURCES = {"xgaze": "ETH-XGaze", "gaze360": "Gaze360"}
TARGETS = {"mpii": "MPIIFaceGaze", "eyediap": "EYEDIAP"}

# By the format, or the GazeHub header, that `ruda prepare` recorded.
_PUBLIC = {name.lower(): name for name in (SOURCES | TARGETS).values()} | {"xgaze": "ETH-XGaze"}
_MOST_RENDERED = 8000
_RENDERED_PER_ADAPTED = 15  # Two thirds stay unseen even by the methods that get the most faces.


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """One side of a task.

    Attributes:
      fields: the config fields that select `faces`, without their `source` or `target` prefix.
    """

    name: str
    faces: Dataset
    fields: dict[str, str]

    @property
    def public_name(self) -> str | None:
        """Which of the paper's datasets it is. A folder's name proves nothing."""
        settings = self.faces.settings
        return _PUBLIC.get(str(settings.get("header", settings.get("format"))).lower())

    @property
    def rendered(self) -> bool:
        return self.faces.settings.get("format") == "synthetic"

    def as_role(self, role: str) -> dict[str, str]:
        return {role + suffix: value for suffix, value in self.fields.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    source: Domain
    target: Domain

    @property
    def name(self) -> str:
        return " → ".join(side.public_name or side.name for side in (self.source, self.target))


def configured(config: ConfigDict) -> Task:
    if not (config.source and config.target):
        raise UserError("set both --config.source and --config.target, or neither.")
    return Task(_open(config, "source", config.source), _open(config, "target", config.target))


def of_paper(config: ConfigDict, data: epath.Path) -> tuple[list[Task], list[str]]:
    """The tasks whose datasets are in `data`, and a sentence on each of the others."""
    names, tasks, left_out = SOURCES | TARGETS, [], []
    absent = {folder for folder in names if not (data / folder).exists()}
    for source, target in itertools.product(SOURCES, TARGETS):
        if lacking := [str(data / folder) for folder in (source, target) if folder in absent]:
            name = f"{names[source]} → {names[target]}"
            left_out.append(f"{name} is not run: there is no {' and no '.join(lacking)}.")
        else:
            ours = _open(config, "source", data / source, split="train")
            tasks.append(Task(ours, _open(config, "target", data / target)))
    if not tasks:
        raise UserError(
            f"--data={data} holds none of the paper's tasks, which need {' or '.join(SOURCES)} and "
            f"{' or '.join(TARGETS)} there, from `ruda prepare`. For another pair set "
            "--config.source and --config.target, or add --rendered."
        )
    return tasks, left_out


def rendered(config: ConfigDict, folder: epath.Path) -> Task:
    """Renders the built-in pair into `folder`, once, with no more faces than the runs can use."""
    drawn = config.train.batch_size * (config.train.steps or _MOST_RENDERED)
    counts = {
        "source": min(drawn, _MOST_RENDERED),
        "target": _RENDERED_PER_ADAPTED * config.adapt.images,
    }
    sides, size = [], config.model.image_size
    for role, count in counts.items():
        path = folder / f"{role}-{count}x{size}px"
        if not (path / layout.MANIFEST).exists():
            write_dataset(synthetic.source(role, count, size), path, lossless=True)
        sides.append(dataclasses.replace(_open(config, role, path), name=f"rendered {role}"))
    return Task(*sides)


def _open(config: ConfigDict, role: str, path: epath.PathLike, split: str = "") -> Domain:
    fields = {"": str(path), "_split": config[f"{role}_split"] or split}
    fields |= {suffix: config[role + suffix] for suffix in ("_subjects", "_ids")}
    faces = selection.select(*fields.values())
    if not faces.labelled or len(faces) < 2:
        raise UserError(f"the tables need two or more labelled faces in {path}. Choose another.")
    return Domain(os.path.basename(os.path.abspath(path)), faces, fields)
