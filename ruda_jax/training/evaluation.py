"""Predicting on a whole dataset over all devices, and scoring the result."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tqdm
from jaxtyping import Float
from scipy import special

from ruda_jax.data import Dataset
from ruda_jax.data.batches import ordered_batches
from ruda_jax.errors import UserError
from ruda_jax.geometry import angle_difference
from ruda_jax.metrics import angular_error
from ruda_jax.models import Model, storage
from ruda_jax.runtime import faults, hosts, sharding

_STRETCHES = 10


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Errors in degrees, with every face counted once. A bias is the mean of prediction - label.

    Attributes:
      subjects: each subject's `mean_error_deg` and `count`.
      by_angle: for `gaze_yaw`, `gaze_pitch` and any `head_yaw` and `head_pitch`, the same for
        each range of that label in degrees.
      predictions, errors: `[N, 2]` radians and `[N]` degrees, in the dataset's order.
    """

    mean_error_deg: float
    median_error_deg: float
    yaw_bias_deg: float
    pitch_bias_deg: float
    count: int
    subjects: dict[str, dict[str, float]]
    predictions: np.ndarray = dataclasses.field(repr=False)
    errors: np.ndarray = dataclasses.field(repr=False)
    p95_error_deg: float
    by_angle: dict[str, dict[str, dict[str, float]]]


@dataclasses.dataclass(frozen=True)
class Difference:
    """One model's mean error less another's on the same faces, in degrees.

    Attributes:
      interval_deg: of 95% confidence; None for a single face.
      over: `subjects` if the interval holds for other such people. With one subject it is over
        `stretches` of consecutive faces, and holds only for that person and recording.
      subjects_better: how many subjects have a lower error with the first model.
    """

    mean_deg: float
    interval_deg: tuple[float, float] | None
    over: str
    subjects_better: int


def evaluate(model: Model, dataset: Dataset) -> Evaluation:
    if not len(dataset):
        raise UserError(f"no face of {dataset.path} is left to evaluate.")
    labels, predictions = dataset.gazes, predict_dataset(model, dataset)
    errors, differences = (np.asarray(x, np.float64) for x in _compare(predictions, labels))
    poses = {"gaze": labels} | ({"head": dataset.head_poses} if dataset.has_head_pose else {})
    yaw_bias, pitch_bias = np.degrees(differences.mean(axis=0)).tolist()
    return Evaluation(
        mean_error_deg=float(errors.mean()),
        median_error_deg=float(np.median(errors)),
        yaw_bias_deg=yaw_bias,
        pitch_bias_deg=pitch_bias,
        count=len(errors),
        subjects=_grouped(errors, np.array(dataset.subjects)),
        predictions=predictions,
        errors=errors,
        p95_error_deg=float(np.percentile(errors, 95)),
        by_angle={
            f"{name}_{axis}": _by_range(errors, column)
            for name, angles in poses.items()
            for axis, column in zip(("yaw", "pitch"), angles.T, strict=True)
        },
    )


def compare(first: np.ndarray, second: np.ndarray, subjects: Sequence[str]) -> Difference:
    """Faces of one person err alike, so the interval is a jackknife over people, with Student's t.

    Args:
      first, second: `[N]`, each model's `Evaluation.errors`.
      subjects: of each face.
    """
    gaps, groups = first - second, np.unique(subjects, return_inverse=True)[1]
    better, over = int((np.bincount(groups, gaps) < 0).sum()), "subjects"
    if not groups.any():
        groups, over = np.arange(len(gaps)) * min(_STRETCHES, len(gaps)) // len(gaps), "stretches"
    mean, interval = float(gaps.mean()), None
    if len(counts := np.bincount(groups)) > 1:
        without = (gaps.sum() - np.bincount(groups, gaps)) / (len(gaps) - counts)
        # Kish's effective number of groups: a few with most of the faces decide the mean.
        freedom = max(len(gaps) ** 2 / np.sum(counts**2) - 1, 1)
        reach = float(special.stdtrit(freedom, 0.975) * np.sqrt((len(counts) - 1) * without.var()))
        interval = mean - reach, mean + reach
    return Difference(mean, interval, over, better)


def _grouped(errors: np.ndarray, keys: np.ndarray) -> dict[Any, dict[str, float]]:
    names, group = np.unique(keys, return_inverse=True)
    counts, totals = np.bincount(group).tolist(), np.bincount(group, errors).tolist()
    return {
        name: {"mean_error_deg": total / count, "count": count}
        for name, total, count in zip(names.tolist(), totals, counts, strict=True)
    }


def _by_range(errors: np.ndarray, angles: np.ndarray) -> dict[str, dict[str, float]]:
    degrees = np.degrees(angles, dtype=float).round(3)  # A label of 10 degrees may be 9.9999997.
    step = 10 if np.ptp(degrees) <= 120 else 30
    groups = _grouped(errors, (degrees // step * step).astype(int))
    return {f"{low:+d} to {low + step:+d}": group for low, group in groups.items()}


@faults.advice(memory="Free the device, or use --precision=bfloat16.")
def predict_dataset(model: Model, dataset: Dataset) -> Float[np.ndarray, "N 2"]:
    """Gaze in radians for every face, in order. Each host reads a part, and gets all of it."""
    hidden = jax.process_index() > 0
    gazes = predict_each(model, dataset)
    bar = tqdm.tqdm(gazes, "Predicting", len(dataset), leave=False, delay=2, disable=hidden)
    return np.fromiter(bar, (np.float32, 2))


def predict_each(model: Model, dataset: Dataset) -> Iterator[Float[np.ndarray, "2"]]:
    """`predict_dataset`, face by face as the results come."""
    if jax.process_count() > 1:
        weights, faces = storage.fingerprint(model)[:16], dataset.fingerprint
        hosts.require_agreement({"model": weights, "data": faces, "precision": model.precision})
    mesh = sharding.all_devices()
    batch_size = mesh.size * (32 if jax.default_backend() == "cpu" else 256)
    batches = ordered_batches(
        dataset.unlabelled(),
        batch_size,
        model.network.image_size,
        rows=sharding.host_rows(batch_size, mesh),
    )
    with contextlib.closing(batches):
        for gaze in model.predict_batches((b["image"] for b in batches), len(dataset), mesh):
            yield from gaze


@jax.jit
def _compare(predictions: np.ndarray, labels: np.ndarray) -> tuple[jax.Array, jax.Array]:
    return angular_error(predictions, labels), angle_difference(predictions, labels)
