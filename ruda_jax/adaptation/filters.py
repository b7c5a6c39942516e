"""Image filters folded into the stem, and choosing among them without labels.

A camera's artefacts, such as false colour or blocks, move a prediction differently in each view of
a face. A filter that removes them makes the views agree. With so few choices, the search cannot
buy that agreement by learning the faces, as training does.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from ruda_jax.adaptation.evidence import Behaviour
from ruda_jax.models import Model


class Filter(NamedTuple):
    """Blurs are standard deviations, in pixels of the network's input."""

    saturation: float = 1.0
    colour_blur: float = 0.0
    blur: float = 0.0


_LEAST_RANGE_DEG = 1.0  # Below it, as with a still face, shrinking cannot be told from a gain.
# At most one of each group is taken.
GROUPS = (
    {
        "half the colour": Filter(saturation=0.5),
        "grey": Filter(saturation=0.0),
        "blurred colour": Filter(colour_blur=2.0),
    },
    {"slight blur": Filter(blur=0.7), "blur": Filter(blur=1.2)},
)


class Choice(NamedTuple):
    model: Model
    behaviour: Behaviour
    filters: tuple[str, ...] = ()


def choose(start: Model, fit: Callable[[Model], Choice]) -> Choice:
    """Takes from each group the filter that most surely lowers the spread, if any does.

    Args:
      fit: finishes a filtered model for the target, and observes it there.
    """
    best = fit(start)
    for group in GROUPS:
        tried = {name: fit(filtered(start, option)) for name, option in group.items()}
        gains = {name: sure_gain(best.behaviour, one.behaviour) for name, one in tried.items()}
        name = max(gains, key=gains.__getitem__)
        if gains[name] > 0:
            start = filtered(start, group[name])
            best = tried[name]._replace(filters=(*best.filters, name))
    return best


def sure_gain(before: Behaviour, after: Behaviour) -> float:
    """The fall in the faces' spread, less two standard errors and what mere shrinking explains."""
    if min(before.range_deg, after.range_deg) < _LEAST_RANGE_DEG:
        return 0.0
    falls = before.spread_deg - after.spread_deg * max(1, before.range_deg / after.range_deg)
    return float(falls.mean() - 2 * falls.std(ddof=1) / np.sqrt(len(falls)))


def filtered(model: Model, option: Filter) -> Model:
    """A model of the same shape and speed, which sees images as if through the filter.

    A blur spreads the kernel's taps, and what would leave its 7x7 window is reflected back.
    """
    params, statistics = model.variables["params"], model.variables["batch_stats"]
    mean, std = np.array([model.network.mean, model.network.std])[..., None]
    old = params["stem"]["kernel"] / std  # On pixels, not standardised ones.
    grey = old.mean(axis=2, keepdims=True)
    new = _blur(grey + option.saturation * _blur(old - grey, option.colour_blur), option.blur)
    # The input has its mean taken off before the kernel, and so before the filter.
    centre = statistics["stem"]["mean"] - np.sum((new - old) * mean, axis=(0, 1, 2))
    variables = {
        "params": {**params, "stem": {**params["stem"], "kernel": np.float32(new * std)}},
        "batch_stats": {**statistics, "stem": {**statistics["stem"], "mean": np.float32(centre)}},
    }
    return dataclasses.replace(model, variables=variables)


def _blur(kernel: np.ndarray, sigma: float) -> np.ndarray:
    return scipy.ndimage.gaussian_filter(kernel, sigma, axes=(0, 1))
