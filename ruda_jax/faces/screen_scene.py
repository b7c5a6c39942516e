"""Fitting a screen as a scene in 3D, which holds when the head moves.

It has the screen's pose and pixel size, and the offset and gain with which the model sees this
person's gaze. A still head cannot tell all of them apart. Priors then decide, chiefly that the
camera lies about in the screen's plane.
"""

import cv2
import numpy as np
from scipy import linalg, optimize

from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Looks, Screen

# The parameters, and the deviation of each one's prior. The last is a gain that both axes share.
_TURN, _SHIFT, _LOG_PIXEL, _OFFSET, _LOG_GAIN = slice(3), slice(3, 6), 6, slice(7, 9), slice(9, 11)
_PRIOR = np.array([0.25, 0.25, 0.25, 300, 300, 30, 1, 0.1, 0.1, 0.15, 0.15, 0.01])
# With a known pixel, what is left in doubt is the face's distance, and the gain can be told.
_PRIOR_WITH_SIZE = np.array([*_PRIOR[:6], 0.05, *_PRIOR[7:11], 0.3])
_USUAL_NOISE, _LEAST_NOISE = np.radians([2, 0.001])


def unrelated() -> UserError:
    return UserError(
        "the predicted gaze does not follow the screen points. Check that each frame has the point "
        "looked at then, that the camera is by the screen, and that the model works on this video."
    )


def fit_scene(
    looks: Looks, pixels: np.ndarray, share: np.ndarray, pixel_mm: float | None
) -> Screen:
    """The most probable scene. The priors count for as much as the looks turn out to be noisy.

    Args:
      share: `[N]`, each look's part of its point. Frames of one point share their error.
    """
    start, middle = _facing_screen(looks, pixels, share, pixel_mm), np.average(pixels, 0, share)
    prior = _PRIOR_WITH_SIZE if pixel_mm else _PRIOR

    def screen(scaled: np.ndarray) -> Screen:
        parameters = scaled * prior
        turn = cv2.Rodrigues(parameters[_TURN])[0]
        axes = np.exp(parameters[_LOG_PIXEL]) * start.axes @ turn.T
        # Turning about the camera keeps it in the plane, so the last shift is its distance from it.
        centre = turn @ (start.corner + middle @ start.axes + parameters[_SHIFT])
        gain = np.exp(parameters[_LOG_GAIN] + parameters[-1])
        return Screen(centre - middle @ axes, axes, parameters[_OFFSET], gain)

    def residuals(scaled: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.append(screen(scaled).misses(looks, pixels) * weights[:, None], scaled)

    freedom = max(share.sum() - 3, 1) / share.sum()
    scaled, weights = np.zeros(len(prior)), np.sqrt(share) / _USUAL_NOISE
    for _ in range(5):
        scaled = optimize.least_squares(
            residuals, scaled, method="lm", ftol=1e-4, args=(weights,)
        ).x
        misses = np.hypot(*screen(scaled).misses(looks, pixels).T)
        noise = max(np.median(misses) / np.sqrt(freedom), _LEAST_NOISE)
        weights = np.sqrt(share) / np.hypot(noise, misses / 2)  # Glances away count for little.
    return screen(scaled)


def _facing_screen(
    looks: Looks, pixels: np.ndarray, share: np.ndarray, pixel_mm: float | None
) -> Screen:
    """The best screen in the camera's own plane. It may be mirrored, as some recordings are."""
    hits = looks.meet(looks.angles, np.zeros(3), np.eye(3)[2])
    if not (share := share * np.isfinite(hits[:, 0])).any():
        raise unrelated()
    hits = np.nan_to_num(hits)
    middle, centre = np.average(pixels, 0, share), np.average(hits, 0, share)
    spread = (pixels - middle) * share[:, None]
    turn, agreement = linalg.orthogonal_procrustes(spread, (hits - centre)[:, :2])
    seen_mm = agreement / (np.sum(spread * (pixels - middle)) or 1)
    axes = np.pad(turn, ((0, 0), (0, 1))) * (pixel_mm or max(seen_mm, 1e-6))
    return Screen(centre - middle @ axes, axes, np.zeros(2), np.ones(2))
