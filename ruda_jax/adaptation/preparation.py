"""Fitting a ResNet's first layers to a camera, with forward passes alone.

A camera's false colour moves a prediction differently in each view of a face, so a filter that
removes it makes the views agree. With so few filters to choose from, the search cannot buy that
agreement by learning the faces, as training does.
"""

import dataclasses
import logging

import numpy as np

from ruda_jax.adaptation.evidence import Behaviour, observe, witnesses
from ruda_jax.data import Dataset
from ruda_jax.models import Model
from ruda_jax.training.statistics import refreshed
from ruda_jax.training.views import Views

logger = logging.getLogger(__name__)

FILTERS = {"half the colour": 0.5, "grey": 0.0}  # The saturation that each leaves.
_FEWEST_FACES = 20  # To judge a filter by.
_LEAST_RANGE_DEG = 1.0  # Below it, as with a still face, shrinking cannot be told from a gain.


def prepare(start: Model, faces: Dataset, views: Views, refresh: float, search: bool) -> Model:
    """The model's history gains an entry with the `refresh` and the `filter` that it got.

    Args:
      refresh: the faces' share in the first BatchNorm statistics.
      search: builds in the filter that most surely lowers the spread over views, if any does.
    """
    options: dict[str | None, Model] = {None: start}
    if search and len(faces) >= _FEWEST_FACES:
        options |= {name: desaturated(start, share) for name, share in FILTERS.items()}
    if refresh:
        options = {name: refreshed(one, faces, refresh, views) for name, one in options.items()}
    best = None
    if len(options) > 1:
        seen = {
            n: observe(one, witnesses(faces), views.max_angle_deg) for n, one in options.items()
        }
        # No filter gains exactly nothing, and wins a tie by coming first.
        best = max(seen, key=lambda name: sure_gain(seen[None], seen[name]))
        logger.info(f"Built in a filter: {best}." if best else "No filter makes the views agree.")
    entry = {"action": "prepare", "refresh": refresh, "filter": best}
    return dataclasses.replace(options[best], history=(*start.history, entry))


def sure_gain(before: Behaviour, after: Behaviour) -> float:
    """The fall in the faces' spread, less two standard errors and what mere shrinking explains."""
    if min(before.range_deg, after.range_deg) < _LEAST_RANGE_DEG:
        return 0.0
    falls = before.spread_deg - after.spread_deg * max(1, before.range_deg / after.range_deg)
    return float(falls.mean() - 2 * falls.std(ddof=1) / np.sqrt(len(falls)))


def desaturated(model: Model, saturation: float) -> Model:
    """A model of the same shape and speed, which sees images with this share of their colour."""
    params, statistics = model.variables["params"], model.variables["batch_stats"]
    mean, std = np.array([model.network.mean, model.network.std])[..., None]
    old = params["stem"]["kernel"] / std  # On pixels, not standardised ones.
    grey = old.mean(axis=2, keepdims=True)
    new = grey + saturation * (old - grey)
    # The input has its mean taken off before the kernel, and so before the filter.
    centre = statistics["stem"]["mean"] - np.sum((new - old) * mean, axis=(0, 1, 2))
    variables = {
        "params": {**params, "stem": {**params["stem"], "kernel": np.float32(new * std)}},
        "batch_stats": {**statistics, "stem": {**statistics["stem"], "mean": np.float32(centre)}},
    }
    return dataclasses.replace(model, variables=variables)
