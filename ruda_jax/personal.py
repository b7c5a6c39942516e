"""Fitting one person from a few labels, for screen calibration and for adaptation alike.

Every route is linear in the network's gaze and features, so a mixture of routes is too. It is
all float64 NumPy: the matrices are small, and of another shape each time.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_MOST_FOLDS, _LEAST_SHARE = 10, 0.02
_NEAR = 0.08  # Of the points' diagonal.
_SYMMETRY = 0.5  # How far what a face teaches also holds for its mirror image.


@dataclasses.dataclass(frozen=True)
class Route:
    """Ridge regression with a free offset. Each number is a prior's deviation over the noise's.

    Attributes:
      gains: of what the predicted gaze adds, for a gaze of the usual size among the labelled faces.
      features: the same for the features.
    """

    gains: float = 0.0
    features: float = 0.0

    def fit(
        self, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, mirror: bool
    ) -> np.ndarray:
        """The `[3 + F, 2]` matrix that takes `inputs` near to the `[N, 2]` targets.

        Args:
          inputs: `[N, 3 + F]`, from `inputs_of`.
          targets: horizontal, then vertical.
          weights: `[N]`, how many independent faces each counts for.
          mirror: whether the second half of the features is the mirror image's.
        """
        middle, mean = (np.average(x, 0, weights) for x in (inputs, targets))
        root = np.sqrt(weights)[:, None]
        centred, wanted = (inputs - middle) * root, (targets - mean) * root
        scales = np.zeros(len(middle))
        for part, prior in (slice(1, 3), self.gains), (slice(3, None), self.features):
            scales[part] = prior / (np.sqrt(np.sum(centred[:, part] ** 2) / weights.sum()) or 1)
        used, matrix = scales > 0, np.zeros((len(middle), 2))
        for axis, sign in enumerate((-1, 1)):
            tie = sign * _SYMMETRY * mirror
            design = _tied(centred * scales, tie)[:, used]
            matrix[used, axis] = _ridge(design, wanted[:, axis])
            matrix[:, axis] = _tied(matrix[:, axis], tie) * scales
        matrix[0] = mean - middle @ matrix
        return matrix


def inputs_of(gaze: np.ndarray, features: np.ndarray) -> np.ndarray:
    """`[..., 3 + F]`: one, the gaze and the features."""
    return np.concatenate([np.ones((*gaze.shape[:-1], 1)), gaze, features], axis=-1)


def places(points: np.ndarray) -> np.ndarray:
    """Numbers `[N, 2]` points from 0. Near ones share a number, and are left out together."""
    numbers, reach = np.full(len(points), -1), _NEAR * np.linalg.norm(np.ptp(points, axis=0))
    while (waiting := numbers < 0).any():
        near = np.linalg.norm(points - points[waiting][0], axis=1) <= reach
        numbers[waiting & near] = numbers.max() + 1
    return numbers


def parts(places: np.ndarray) -> np.ndarray:
    """`[N]`, each face's part of its place."""
    return 1 / np.bincount(places)[places]


def weights(places: np.ndarray) -> np.ndarray:
    """Faces of one place share much of their error, but they do show what jitter to ignore."""
    return np.sqrt(parts(places))


def left_out(predict: Callable[[np.ndarray], np.ndarray], places: np.ndarray) -> np.ndarray:
    """What each face gets from fits that saw nothing of its place.

    Args:
      predict: fits where its `[N]` mask is true, and gives `[N, ...]` results for all faces.
    """
    folds = places % _MOST_FOLDS
    results = np.stack([predict(folds != fold) for fold in range(folds.max() + 1)])
    return results[folds, np.arange(len(folds))]


class Mixture(NamedTuple):
    """Each route's `shares` and left-out `errors`, and the `[N, 2]` left-out `answers` of all."""

    shares: np.ndarray
    errors: np.ndarray
    answers: np.ndarray


def mix(
    answers: np.ndarray, error: Callable[[np.ndarray], float], odds: Sequence[float], count: int
) -> Mixture:
    """Weighs routes by their errors on `count` places that were left out.

    With many places the best route takes all. A few cannot tell which that is, so the `odds` that
    the routes had beforehand still matter, and a mixture errs less than a pick. The first route is
    the baseline, whose share grows until the mixture is not behind it.

    Args:
      answers: `[N, routes, 2]`, from `left_out`. A route with any NaN gets no share.
      error: the mean error of `[N, 2]` answers.
    """
    errors = np.array([error(route) for route in answers.swapaxes(0, 1)])
    known = np.where(np.isfinite(errors), errors, np.inf) + 1e-12
    shares = odds * (known.min() / known) ** count
    shares[shares < _LEAST_SHARE * shares.sum()] = 0
    shares /= shares.sum()
    for blend in np.linspace(shares, np.eye(len(shares))[0], 11):
        mixed = blend[blend > 0] @ answers[:, blend > 0]
        if error(mixed) <= errors[0]:
            break
    return Mixture(blend, errors, mixed)


def _tied(values: np.ndarray, tie: float) -> np.ndarray:
    """Mixes each feature with the other view's. Mirroring a face swaps them, and negates yaw."""
    features = values[..., 3:]
    others = np.roll(features, features.shape[-1] // 2, axis=-1)
    return np.concatenate([values[..., :3], features + tie * others], axis=-1)


def _ridge(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """With a penalty of 1, by the smaller of the two equivalent systems."""
    rows, columns = design.shape
    if rows < columns:
        return design.T @ np.linalg.solve(design @ design.T + np.eye(rows), target)
    return np.linalg.solve(design.T @ design + np.eye(columns), design.T @ target)
