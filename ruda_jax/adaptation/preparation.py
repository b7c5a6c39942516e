"""Fitting a ResNet's first layers to a camera, with forward passes alone."""

import dataclasses

import numpy as np

from ruda_jax.adaptation import guard
from ruda_jax.adaptation.evidence import Witnesses
from ruda_jax.adaptation.report import verdict
from ruda_jax.data import Dataset
from ruda_jax.models import Model
from ruda_jax.training.statistics import refreshed
from ruda_jax.training.views import Views

FILTERS = {"half the colour": 0.5, "grey": 0.0}  # The saturation that each leaves.


def prepare(
    start: Model,
    faces: Dataset,
    witnesses: Witnesses,
    views: Views,
    refresh: float,
    search: bool,
    guarded: bool,
) -> Model:
    """The model's history gains an entry with the `refresh` and `filter` it got, and the `stages`.

    Args:
      refresh: the faces' share in the first BatchNorm statistics.
      search: builds in the filter that most lowers the spread over views, if any surely does.
      guarded: leaves the refresh out unless it shows a gain.
    """
    model, best, stages = start, None, []
    if refresh:
        model = refreshed(start, faces, refresh, views)
        evidence = witnesses.compare(start, model)
        stages.append(verdict("refresh", evidence, guard.against_refresh(evidence), guarded))
        if not stages[-1]["kept"]:
            model, refresh = start, 0.0
    if search:
        options = {name: desaturated(start, share) for name, share in FILTERS.items()}
        if refresh:
            options = {name: refreshed(one, faces, refresh, views) for name, one in options.items()}
        seen = {name: witnesses.compare(model, one) for name, one in options.items()}
        best = min(seen, key=lambda name: seen[name].after.noise)
        stages.append(verdict("filter", seen[best], guard.against_filter(seen[best]), True))
        model, best = (options[best], best) if stages[-1]["kept"] else (model, None)
    entry = {"action": "prepare", "refresh": refresh, "filter": best, "stages": stages}
    return dataclasses.replace(model, history=(*start.history, entry))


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
