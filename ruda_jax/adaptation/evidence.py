"""What can be said about a change to a model without labels.

Lower spread alone proves nothing, because a collapsed model has none. And an error that turns and
mirrors with the face, such as every eye seeming to look upwards, shows in none of these figures.
"""

import dataclasses

import jax
import numpy as np

from ruda_jax.data import Dataset
from ruda_jax.metrics import angular_error
from ruda_jax.models import Model, storage
from ruda_jax.training import spread
from ruda_jax.training.selection import draw

_MOST_WITNESSES = 100
_MIRRORED = (False, True, False, True)  # The views of each face. The first is the face as it is.
_TINY_DEG = 1e-3  # Keeps ratios finite for a constant model.


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """A model on some faces: its `[N, 2]` gaze in radians, and `[N]` spread over views."""

    gaze: np.ndarray
    spread_deg: np.ndarray

    @property
    def range_deg(self) -> float:
        """The root mean square distance of the predictions from their mean."""
        return max(float(np.degrees(np.sqrt(self.gaze.var(axis=0).sum()))), _TINY_DEG)

    @property
    def noise(self) -> float:
        """The spread over the range, which shrinking every prediction does not lower."""
        return max(float(self.spread_deg.mean()), _TINY_DEG) / self.range_deg


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Two models on the same faces."""

    before: Behaviour
    after: Behaviour

    @property
    def scale(self) -> float:
        return self.after.range_deg / self.before.range_deg

    @property
    def scales(self) -> np.ndarray:
        """`scale` for yaw and for pitch."""
        old, new = (np.degrees(b.gaze.std(axis=0)) + _TINY_DEG for b in (self.before, self.after))
        return new / old

    @property
    def shift_deg(self) -> float:
        """How far the mean prediction moved."""
        return float(np.degrees(np.linalg.norm((self.after.gaze - self.before.gaze).mean(axis=0))))

    @property
    def correlation(self) -> float:
        """Of the predictions about their means, over both angles."""
        old, new = (np.degrees(b.gaze - b.gaze.mean(axis=0)) for b in (self.before, self.after))
        return float((old * new).sum(axis=1).mean() / self.before.range_deg / self.after.range_deg)

    def figures(self) -> dict[str, float]:
        return {
            "spread_before_deg": float(self.before.spread_deg.mean()),
            "spread_after_deg": float(self.after.spread_deg.mean()),
            "range_before_deg": self.before.range_deg,
            "range_after_deg": self.after.range_deg,
            "moved_deg": float(np.mean(jax.jit(angular_error)(self.before.gaze, self.after.gaze))),
            "shift_deg": self.shift_deg,
            "correlation": self.correlation,
        }


class Witnesses:
    """Target faces to judge by: ones that adaptation does not use, if enough are spare."""

    def __init__(
        self, target: Dataset, used: Dataset, max_angle_deg: float, jittered: bool
    ) -> None:
        spare = target.without(used.ids)
        self.unseen = len(spare) > min(len(used), _MOST_WITNESSES) // 4
        self.faces = draw(spare if self.unseen else used, _MOST_WITNESSES, seed=0)
        shares = np.random.default_rng(0).uniform(-1, 1, (len(self.faces), len(_MIRRORED)))
        shares[:, 0] = 0
        self._thetas, self._jittered = np.radians(max_angle_deg) * shares, jittered
        self._seen: dict[str, Behaviour] = {}

    def compare(self, before: Model, after: Model) -> Evidence:
        return Evidence(self._observe(before), self._observe(after))

    def _observe(self, model: Model) -> Behaviour:
        if (key := storage.fingerprint(model)) not in self._seen:
            images = [self.faces[index]["image"] for index in range(len(self.faces))]
            gaze, degrees = spread.over_views(
                model, images, self._thetas, _MIRRORED, jittered=self._jittered
            )
            self._seen[key] = Behaviour(gaze[:, 0], degrees)
        return self._seen[key]
