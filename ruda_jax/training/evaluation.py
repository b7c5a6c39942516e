"""Predicting on a whole dataset over all devices, and scoring the result."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
import tqdm
from jaxtyping import Float

from ruda_jax.data import Dataset
from ruda_jax.data.batches import ordered_batches
from ruda_jax.errors import UserError
from ruda_jax.geometry import angle_difference
from ruda_jax.metrics import angular_error
from ruda_jax.models import Model, storage
from ruda_jax.runtime import faults, hosts, sharding


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Errors in degrees, with every face counted once. A bias is the mean of prediction - label.

    Attributes:
      subjects: each subject's `mean_error_deg` and `count`.
      predictions: `[N, 2]` radians, in the dataset's order.
    """

    mean_error_deg: float
    median_error_deg: float
    yaw_bias_deg: float
    pitch_bias_deg: float
    count: int
    subjects: dict[str, dict[str, float]]
    predictions: np.ndarray = dataclasses.field(repr=False)


def evaluate(model: Model, dataset: Dataset) -> Evaluation:
    if not len(dataset):
        raise UserError(f"no face of {dataset.path} is left to evaluate.")
    labels, predictions = dataset.gazes, predict_dataset(model, dataset)
    errors, differences = (np.asarray(x, np.float64) for x in _compare(predictions, labels))
    names, subject = np.unique(dataset.subjects, return_inverse=True)
    counts, totals = np.bincount(subject), np.bincount(subject, errors)
    subjects = {
        name: {"mean_error_deg": total / count, "count": count}
        for name, total, count in zip(names.tolist(), totals.tolist(), counts.tolist(), strict=True)
    }
    yaw_bias, pitch_bias = np.degrees(differences.mean(axis=0)).tolist()
    mean, median = float(errors.mean()), float(np.median(errors))
    return Evaluation(mean, median, yaw_bias, pitch_bias, len(errors), subjects, predictions)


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
