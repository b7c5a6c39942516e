"""Where on a screen a person looks, and fitting that from a few known points.

The fit is a scene in 3D, so it holds when the head moves: the screen's pose and pixel size, and
the offset and gain with which the model sees this person's gaze. A still head cannot tell all of
them apart. Priors then decide, chiefly that the camera lies about in the screen's plane.
"""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, optimize

from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_angles, to_vector

FEWEST_POINTS = 5
_THINNEST = 0.1  # The points' narrowest spread, over their widest.
_MOST_FOLDS = 9

# The parameters, and the deviation of each one's prior.
_TURN, _SHIFT, _LOG_PIXEL, _OFFSET, _LOG_GAIN = slice(3), slice(3, 6), 6, slice(7, 9), slice(9, 11)
_PRIOR = np.array([0.25, 0.25, 0.25, 300, 300, 30, 1, 0.1, 0.1, 0.15, 0.15])
_USUAL_NOISE, _LEAST_NOISE = np.radians([2, 0.001])


class Looks(NamedTuple):
    """What was seen of one look, or of many along a leading axis.

    Attributes:
      origin: `[..., 3]` mm, the face centre in the real camera's frame.
      rotation: `[..., 3, 3]`, from that frame to the virtual camera's.
      angles: `[..., 2]`, the model's prediction.
    """

    origin: np.ndarray
    rotation: np.ndarray
    angles: np.ndarray

    def select(self, which: np.ndarray) -> "Looks":
        return Looks(*(column[which] for column in self))


@dataclasses.dataclass(frozen=True, eq=False)
class Screen:
    """One person before one screen.

    Attributes:
      corner: `[3]` mm, pixel (0, 0) in the camera's frame.
      axes: `[2, 3]` mm, one pixel's step in x and in y.
      offset, gain: `[2]` each. The model predicts `gain * angles + offset` for the true angles.
      loose_box: whether it was fitted with `FaceFinder`'s option of that name.
    """

    corner: np.ndarray
    axes: np.ndarray
    offset: np.ndarray
    gain: np.ndarray
    loose_box: bool = False

    def locate(self, looks: Looks) -> np.ndarray:
        """The `[..., 2]` pixels looked at; NaN where the gaze leads away from the screen."""
        gaze = _to_camera(looks, (looks.angles - self.offset) / self.gain)
        hits = _meet(looks.origin, gaze, self.corner, np.cross(*self.axes))
        return (hits - self.corner) @ np.linalg.pinv(self.axes)

    def misses(self, looks: Looks, pixels: np.ndarray) -> np.ndarray:
        """`[N, 2]` radians: the predictions, less those that looking at `pixels` should give."""
        towards = self.corner + pixels @ self.axes - looks.origin
        angles = to_angles(np.einsum("nij,nj->ni", looks.rotation, towards))
        return looks.angles - (self.gain * angles + self.offset)


class Fit(NamedTuple):
    """A screen, and its mean error on points that were each left out of a fit."""

    screen: Screen
    error_deg: float
    error_px: float


def check_points(pixels: ArrayLike) -> None:
    """Raises `UserError` unless these `[N, 2]` points can fix a screen."""
    points = np.unique(np.reshape(pixels, (-1, 2)), axis=0)
    if len(points) < FEWEST_POINTS:
        raise UserError(
            f"calibration needs at least {FEWEST_POINTS} different screen points, and has "
            f"{len(points)}. Use nine, in a grid over the whole screen."
        )
    widest, narrowest = np.linalg.svd(points - points.mean(0), compute_uv=False)
    if narrowest < _THINNEST * widest:
        raise UserError("the screen points lie on one line. Spread them over the whole screen.")


def fit_screen(looks: Looks, pixels: ArrayLike) -> Fit:
    """Fits a screen to `N` looks at `[N, 2]` pixels. A point may be looked at many times."""
    pixels = np.asarray(pixels, float)
    check_points(pixels)
    start = _facing_screen(looks, pixels)
    screen = _refine(start, looks, pixels)

    folds = np.unique(pixels, axis=0, return_inverse=True)[1].ravel() % _MOST_FOLDS
    misses, located = np.empty_like(pixels), np.empty_like(pixels)
    for fold in np.unique(folds):
        out = folds == fold
        rest = _refine(start, looks.select(~out), pixels[~out])
        misses[out] = rest.misses(looks.select(out), pixels[out]) / rest.gain
        located[out] = rest.locate(looks.select(out))
    errors = np.linalg.norm(located - pixels, axis=1)
    if not np.median(errors) < 0.7 * np.median(np.linalg.norm(pixels - pixels.mean(0), axis=1)):
        raise _unrelated()
    return Fit(screen, float(np.degrees(np.hypot(*misses.T).mean())), float(errors.mean()))


def _unrelated() -> UserError:
    return UserError(
        "the predicted gaze does not follow the screen points. Check that each frame has the point "
        "looked at then, that the camera is by the screen, and that the model works on this video."
    )


def _to_camera(looks: Looks, angles: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...i->...j", looks.rotation, to_vector(angles))


def _meet(
    origin: np.ndarray, gaze: np.ndarray, point: np.ndarray, normal: np.ndarray
) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = ((point - origin) @ normal) / (gaze @ normal)
    return origin + np.where((reach > 0) & np.isfinite(reach), reach, np.nan)[..., None] * gaze


def _facing_screen(looks: Looks, pixels: np.ndarray) -> Screen:
    """The best screen in the camera's own plane. It may be mirrored, as some recordings are."""
    hits = _meet(looks.origin, _to_camera(looks, looks.angles), np.zeros(3), np.eye(3)[2])
    if not np.isfinite(hits).all():
        raise _unrelated()
    spread = pixels - pixels.mean(0)
    turn, agreement = linalg.orthogonal_procrustes(spread, (hits - hits.mean(0))[:, :2])
    axes = np.pad(turn, ((0, 0), (0, 1))) * agreement / np.sum(spread**2)
    if not np.abs(spread @ axes).max() > 1:
        raise _unrelated()
    return Screen(hits.mean(0) - pixels.mean(0) @ axes, axes, np.zeros(2), np.ones(2))


def _refine(start: Screen, looks: Looks, pixels: np.ndarray) -> Screen:
    """The most probable screen. The priors count for as much as the looks turn out to be noisy."""
    middle = pixels.mean(0)

    def screen(parameters: np.ndarray) -> Screen:
        turn = cv2.Rodrigues(parameters[_TURN])[0]
        axes = np.exp(parameters[_LOG_PIXEL]) * start.axes @ turn.T
        # Turning about the camera keeps it in the plane, so the last shift is its distance from it.
        centre = turn @ (start.corner + middle @ start.axes + parameters[_SHIFT])
        return Screen(
            centre - middle @ axes, axes, parameters[_OFFSET], np.exp(parameters[_LOG_GAIN])
        )

    def residuals(scaled: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.append(screen(scaled * _PRIOR).misses(looks, pixels) * weights[:, None], scaled)

    # Frames of one look share their error, so together they count as one.
    _, point, repeats = np.unique(pixels, axis=0, return_inverse=True, return_counts=True)
    share = repeats[point.ravel()] ** -0.5
    scaled, weights = np.zeros(len(_PRIOR)), share / _USUAL_NOISE
    for _ in range(5):
        scaled = optimize.least_squares(residuals, scaled, method="lm", args=(weights,)).x
        misses = np.hypot(*screen(scaled * _PRIOR).misses(looks, pixels).T)
        freedom = max(2 * len(repeats) - 6, 2) / (2 * len(repeats))
        noise = max(np.median(misses) / np.sqrt(freedom), _LEAST_NOISE)
        weights = share / np.hypot(noise, misses / 2)  # Blinks and glances away count for little.
    return screen(scaled * _PRIOR)
