"""Noticing labels that follow another convention than the model does."""

import math

import numpy as np
from numpy.typing import ArrayLike

_FEWEST_SAMPLES = 12
# Correlations. A weak model reaches neither; both are needed, so one stray axis proves nothing.
_STRONG, _CLEAR = 0.6, 0.3
_STANDARD_ERRORS = 4  # How far the stronger correlation must be from chance.
_CONVENTION = "Gaze is [yaw, pitch] in radians; positive is towards the image's left, and up."


def diagnose(predictions: ArrayLike, labels: ArrayLike) -> str | None:
    """Says if `[N, 2]` labels look swapped, negated or in other units; otherwise returns None.

    It goes by correlation, so bias, noise and predictions shrunk towards zero do not trigger it.
    """
    predictions, labels = np.asarray(predictions, float), np.asarray(labels, float)
    usable = np.isfinite(predictions + labels).all(axis=1)
    predictions, labels = predictions[usable], labels[usable]
    if len(labels) < _FEWEST_SAMPLES:
        return None
    faults = []
    with np.errstate(all="ignore"):  # A constant column correlates with nothing.
        correlation = np.nan_to_num(np.corrcoef(labels.T, predictions.T)[:2, 2:])
    straight, crossed = np.diag(correlation), np.diag(correlation[:, ::-1])
    swapped = np.abs(crossed).mean() > np.abs(straight).mean() + _CLEAR
    best = crossed if swapped else straight
    needed = max(_STRONG, math.tanh(_STANDARD_ERRORS / math.sqrt(len(labels) - 3)))
    if np.abs(best).max() > needed and np.abs(best).min() > _CLEAR:
        if swapped:
            faults.append("yaw and pitch are swapped")
        axes = ("pitch", "yaw") if swapped else ("yaw", "pitch")
        faults += [f"{axis} is negated" for axis, r in zip(axes, best, strict=True) if r < 0]
        ratio = labels.std(axis=0).sum() / predictions.std(axis=0).sum()
        if ratio < 1 / 20:
            faults.append("they are far too small, as if radians were read as degrees")
    if not faults:
        return None
    listed = "; ".join(faults)
    return f"Set against the model's predictions, the labels look wrong: {listed}. {_CONVENTION}"
