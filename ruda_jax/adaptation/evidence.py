"""What can be said about an adaptation without labels.

Lower spread alone proves nothing, because a collapsed model has none. And an error that turns and
mirrors with the face, such as every eye seeming to look upwards, shows in none of these figures.
"""

import dataclasses

import jax
import numpy as np

from ruda_jax.data import Dataset
from ruda_jax.metrics import angular_error
from ruda_jax.models import Model
from ruda_jax.training import spread
from ruda_jax.training.selection import draw

WITNESSES = 100  # The most faces that evidence is gathered on.
_MIRRORED = (False, True, False, True)  # The views of each face. The first is upright.
_LEAST_SCALE = 0.85
_MOST_NOISE = 0.5
_MOST_SPREAD = 1.1


@dataclasses.dataclass(frozen=True)
class Behaviour:
    """A model on some faces: its `[N, 2]` gaze in radians, and `[N]` spread over views."""

    gaze: np.ndarray
    spread_deg: np.ndarray

    @property
    def range_deg(self) -> float:
        """The root mean square distance of the predictions from their mean."""
        return float(np.degrees(np.sqrt(self.gaze.var(axis=0).sum())))


@dataclasses.dataclass(frozen=True)
class Evidence:
    before: Behaviour
    after: Behaviour

    def figures(self) -> dict[str, float]:
        return {
            "spread_before_deg": float(self.before.spread_deg.mean()),
            "spread_after_deg": float(self.after.spread_deg.mean()),
            "range_before_deg": self.before.range_deg,
            "range_after_deg": self.after.range_deg,
            "moved_deg": float(np.mean(jax.jit(angular_error)(self.before.gaze, self.after.gaze))),
        }

    def harm(self) -> str | None:
        """Why the adapted model looks worse than its start, if it does."""
        before, after = self.before, self.after
        # Noise widens the range too, and losing that is the point of adapting. But a bias adds to
        # the spread and not to the range, so only so much is put down to noise.
        noise = min(np.sqrt(np.mean(before.spread_deg**2)), _MOST_NOISE * before.range_deg)
        signal = np.sqrt(before.range_deg**2 - noise**2)
        if after.range_deg < _LEAST_SCALE * signal:
            return (
                f"its predictions shrank to {after.range_deg / before.range_deg:.0%} of their range"
            )
        if after.spread_deg.mean() > _MOST_SPREAD * before.spread_deg.mean():
            return "its views of a face agree less than before"
        return None


def witnesses(faces: Dataset) -> Dataset:
    return draw(faces, WITNESSES, seed=0)


def observe(model: Model, faces: Dataset, max_angle_deg: float) -> Behaviour:
    """Predicts on each face, upright and in a few turned and mirrored views: the same each call."""
    shares = np.random.default_rng(0).uniform(-1, 1, (len(faces), len(_MIRRORED)))
    shares[:, 0] = 0
    images = [faces[index]["image"] for index in range(len(faces))]
    gaze, degrees = spread.over_views(model, images, np.radians(max_angle_deg) * shares, _MIRRORED)
    return Behaviour(gaze[:, 0], degrees)
