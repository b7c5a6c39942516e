"""What a dataset holds, in words and in a picture."""

import collections
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

import ruda_jax
from ruda_jax.data import Dataset
from ruda_jax.faces.drawing import draw_gaze
from ruda_jax.io import files
from ruda_jax.io.resize import letterbox
from ruda_jax.training.label_check import diagnose

_ROWS, _COLUMNS, _TILE_PX = 3, 6, 160
_FACES_PREDICTED, _SUBJECTS_NAMED = 512, 20
_LABEL_COLOUR, _PREDICTION_COLOUR = (60, 220, 90), (255, 70, 70)
_NO_FAULT = "no sign of a swap, a negation or a wrong unit (a weak model can miss one)"


@dataclasses.dataclass(frozen=True)
class Overview:
    """A split, a seeded random sample of it, and what a model predicts for that sample."""

    dataset: Dataset
    sample: Dataset
    predictions: np.ndarray | None


def survey(dataset: Dataset, predict: Callable[[np.ndarray], np.ndarray] | None = None) -> Overview:
    count = min(len(dataset), _FACES_PREDICTED)
    sample = dataset.select(np.random.default_rng(0).choice(len(dataset), count, replace=False))
    if predict is None:
        return Overview(dataset, sample, None)
    faces = np.stack([sample[index]["image"] for index in range(count)])
    return Overview(dataset, sample, np.asarray(predict(faces)))


def describe_origin(dataset: Dataset) -> str:
    """What all splits share."""
    settings = ", ".join(f"{name}={value}" for name, value in dataset.settings.items())
    lines = [f"{dataset.path}: {dataset.image_size} px, {dataset.crop}", f"  prepared:  {settings}"]
    if dataset.skipped:
        reasons = (f"{count:,} ({reason})" for reason, count in dataset.skipped.items())
        lines.append(f"  left out:  {', '.join(reasons)}")
    return "\n".join(lines)


def describe(overview: Overview) -> str:
    dataset = overview.dataset
    subjects = collections.Counter(dataset.subjects)
    named = [f"{name} ({count:,})" for name, count in list(subjects.items())[:_SUBJECTS_NAMED]]
    more = ", ..." if len(subjects) > _SUBJECTS_NAMED else ""
    lines = [
        f"{dataset.split}: {len(dataset):,} faces{'' if dataset.labelled else ', unlabelled'}",
        f"  subjects:  {len(subjects):,}: {', '.join(named)}{more}",
    ]
    if repeats := len(dataset) - len(set(dataset.ids)):
        lines.append(f"  repeats:   {repeats:,} faces have the id of an earlier one")
    if dataset.labelled:
        lines.append(f"  gaze:      {_ranges(dataset.gazes)}")
    if dataset.has_head_pose:
        lines.append(f"  head pose: {_ranges(dataset.head_poses)}")
    if overview.predictions is not None:
        lines.append(f"  predicted: {_ranges(overview.predictions)}")
        if dataset.labelled:
            labels = overview.sample.gazes
            error = ruda_jax.angular_error(overview.predictions, labels).mean()
            fault = diagnose(overview.predictions, labels)
            lines.append(f"  error:     {error:.1f} degrees on {len(labels)} of the faces")
            lines.append(f"  labels:    {fault or _NO_FAULT}")
    return "\n".join(lines)


def _ranges(angles: np.ndarray) -> str:
    ranges = (
        f"{name} {values.min():.1f} to {values.max():.1f} (mean {values.mean():.1f})"
        for name, values in zip(("yaw", "pitch"), np.degrees(angles, dtype=float).T, strict=True)
    )
    return f"{', '.join(ranges)} degrees"


def save_picture(overviews: Sequence[Overview], path: epath.Path) -> None:
    """A PNG with a row for each split: faces with their arrows, and the distribution of gaze."""
    figure = Figure(figsize=(13, 4.6 * len(overviews)), layout="constrained")
    rows = figure.subfigures(len(overviews), squeeze=False)[:, 0]
    for row, overview in zip(rows, overviews, strict=True):
        _draw_split(row, overview)
    with files.atomic(path, replace=False) as temporary, temporary.open("wb") as file:
        figure.savefig(file, format="png", dpi=110)


def _draw_split(row: SubFigure, overview: Overview) -> None:
    dataset = overview.dataset
    faces, distribution = row.subplots(1, 2, width_ratios=[1.8, 1])
    key = ["labels in green"] if dataset.labelled else ["unlabelled"]
    key += [] if overview.predictions is None else ["predictions in red"]
    faces.set_title(f"{dataset.split}: {len(dataset):,} faces, {', '.join(key)}")
    faces.imshow(_contact_sheet(overview))
    faces.set_axis_off()
    if dataset.labelled:
        _draw_distribution(distribution, dataset.gazes, "Labels")
    elif overview.predictions is not None:
        _draw_distribution(distribution, overview.predictions, "Predictions")
    else:
        distribution.set_axis_off()


def _contact_sheet(overview: Overview) -> np.ndarray:
    tiles = np.full((_ROWS * _COLUMNS, _TILE_PX, _TILE_PX, 3), 255, np.uint8)
    for index in range(min(len(tiles), len(overview.sample))):
        face = overview.sample[index]
        tile = letterbox(face["image"], _TILE_PX)
        if "gaze" in face:
            tile = draw_gaze(tile, face["gaze"], _LABEL_COLOUR)
        if overview.predictions is not None:
            tile = draw_gaze(tile, overview.predictions[index], _PREDICTION_COLOUR)
        tiles[index] = tile
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, _ROWS)])


def _draw_distribution(axes: Axes, angles: np.ndarray, title: str) -> None:
    yaw, pitch = degrees = np.degrees(angles).T
    reach = 1.05 * max(float(np.abs(degrees).max()), 10)
    bins = int(np.clip(np.sqrt(len(angles)), 20, 80))
    mesh = axes.hist2d(yaw, pitch, bins=bins, range=[(-reach, reach)] * 2, cmin=1)[3]
    axes.figure.colorbar(mesh, ax=axes, label="faces", shrink=0.8)
    axes.invert_xaxis()  # So that a point lies where its arrow points.
    axes.set(title=title)
    axes.set(
        xlabel="yaw (degrees; positive looks left)", ylabel="pitch (degrees; positive looks up)"
    )
