"""Fitting a screen by several routes, and weighing them by their errors on points left out."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ruda_jax import personal
from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Looks, Screen
from ruda_jax.faces.screen_scene import fit_scene, unrelated

FEWEST_POINTS = 5
_THINNEST = 0.1  # The points' narrowest spread, over their widest.
_NEAR_CHANCE = 0.75
# A glance away, or half a blink: times a plain map's median miss, and of the points' range.
_STRAY, _LEAST_STRAY = 4, 0.15


class _Route(NamedTuple):
    """`odds` are its chances before any error is known. The map learns what the scene leaves."""

    scene: bool
    map: personal.Route | None
    odds: float


_ROUTES = {
    "plain map": _Route(False, personal.Route(gains=1e4), 1),
    "3D scene": _Route(True, None, 1),
    "map with features": _Route(False, personal.Route(gains=10, features=2.5), 10),
    "scene with features": _Route(True, personal.Route(gains=1, features=4), 40),
}


class Accuracy(NamedTuple):
    """How far from their points some looks were located, when those points were not fitted.

    Each place on the screen counts once in the means, however many frames it has.

    Attributes:
      pixels, located: `[N, 2]`, the truth and the answer for each frame.
      error_deg, error_px: of single frames.
      axes_px: the same in x and in y alone.
      chance_px: in x and y, for always answering with the middle of the points.
      accuracy_deg, accuracy_px: of each place's median miss, which is free of the frames' jitter.
    """

    pixels: np.ndarray
    located: np.ndarray
    error_deg: float
    error_px: float
    axes_px: list[float]
    chance_px: list[float]
    accuracy_deg: float
    accuracy_px: float

    @property
    def figures(self) -> dict[str, Any]:
        return {"frames": len(self.pixels), **dict(zip(self._fields[2:], self[2:], strict=True))}


@dataclasses.dataclass(frozen=True)
class Fit:
    """A screen, and how well it does.

    Attributes:
      left_out: on the points that were each left out of a fit.
      routes: each one's `error_px` there, and its `share` of the screen.
      validation: on points that no fit or choice saw, if there were any.
      true_degrees: whether the screen's size was known. If not, it is judged from the gaze, and
        a model that sees too little of an eye's turn reports too small an angle.
    """

    screen: Screen
    left_out: Accuracy
    routes: dict[str, dict[str, float | None]]
    validation: Accuracy | None = None
    true_degrees: bool = False

    @property
    def error_deg(self) -> float:
        return self.left_out.error_deg

    @property
    def error_px(self) -> float:
        return self.left_out.error_px


def count_points(pixels: ArrayLike) -> int:
    """Near ones count as one."""
    points = np.unique(np.reshape(pixels, (-1, 2)), axis=0)
    return len(points) and personal.places(points).max() + 1


def check_points(pixels: ArrayLike) -> None:
    """Raises `UserError` unless these `[N, 2]` points can fix a screen."""
    if (count := count_points(pixels)) < FEWEST_POINTS:
        raise UserError(
            f"calibration needs at least {FEWEST_POINTS} different screen points, and has "
            f"{count}. Use nine, in a grid over the whole screen."
        )
    points = np.unique(np.reshape(pixels, (-1, 2)), axis=0)
    widest, narrowest = np.linalg.svd(points - points.mean(0), compute_uv=False)
    if narrowest < _THINNEST * widest:
        raise UserError("the screen points lie on one line. Spread them over the whole screen.")


def fit_screen(
    looks: Looks, pixels: ArrayLike, pixel_mm: float | None = None, mirror: bool = False
) -> Fit:
    """Fits a screen to `N` looks at `[N, 2]` pixels. A point may be looked at many times.

    On the points left out, it is never behind the plain map: least squares from the two angles.

    Args:
      pixel_mm: the size of a pixel, if it is known.
      mirror: whether the features are those of a network with `mirror`.
    """
    pixels = np.asarray(pixels, float)
    check_points(pixels)
    places = personal.places(pixels)
    share = personal.parts(places)
    featureless = looks.features is None
    routes = {k: r for k, r in _ROUTES.items() if not (featureless and r.map and r.map.features)}

    def screens(used: np.ndarray) -> list[Screen]:
        seen, wanted, inputs = looks.select(used), pixels[used], looks.inputs[used]
        trust = _trust(inputs, wanted, share[used])
        scene = fit_scene(seen, wanted, share[used] * trust, pixel_mm)
        weights, fitted = personal.weights(places)[used] * trust, []
        for route in routes.values():
            screen = dataclasses.replace(
                scene, scene_share=float(route.scene), map=np.zeros((inputs.shape[1], 2))
            )
            if route.map:
                rest = wanted - screen.locate(seen)
                known = weights * np.isfinite(rest[:, 0]) + 1e-12
                screen.map[:] = route.map.fit(inputs, np.nan_to_num(rest), known, mirror)
            fitted.append(screen)
        return fitted

    located = personal.left_out(
        lambda used: np.stack([screen.locate(looks) for screen in screens(used)], axis=1), places
    )
    # A look that the plain map cannot place either says nothing about the routes.
    placed = np.isfinite(located[:, 0, 0])
    if not placed.any():
        raise unrelated()

    def error(answers: np.ndarray) -> float:
        return np.average(np.hypot(*(answers - pixels[placed]).T), weights=share[placed])

    odds = [route.odds for route in routes.values()]
    shares, errors, answers = personal.mix(located[placed], error, odds, places.max() + 1)
    final = screens(np.ones(len(pixels), bool))
    mixed = np.tensordot(shares, [screen.map for screen in final], 1)
    screen = dataclasses.replace(
        final[0],
        scene_share=float(shares @ [screen.scene_share for screen in final]),
        map=mixed if mixed[3:].any() else mixed[:3],
    )
    guesses = personal.left_out(lambda used: 0 * pixels + pixels[used].mean(axis=0), places)[placed]
    misses, chance = (np.hypot(*(x - pixels[placed]).T) for x in (answers, guesses))
    if not np.median(misses) < _NEAR_CHANCE * np.median(chance):
        raise unrelated()
    figures = {
        name: {"error_px": float(error) if np.isfinite(error) else None, "share": float(part)}
        for name, error, part in zip(routes, errors, shares, strict=True)
    }
    left_out = _accuracy(screen, looks.origin[placed], pixels[placed], answers)
    return Fit(screen, left_out, figures, true_degrees=bool(pixel_mm))


def validate(screen: Screen, looks: Looks, pixels: np.ndarray) -> Accuracy | None:
    """Scores looks that were not fitted; None if they all lead away from the screen."""
    located = screen.locate(looks)
    return _accuracy(screen, looks.origin, pixels, located) if np.isfinite(located).any() else None


def _accuracy(
    screen: Screen, origins: np.ndarray, pixels: np.ndarray, located: np.ndarray
) -> Accuracy:
    placed = np.isfinite(located[:, 0])
    origins, pixels, located = origins[placed], pixels[placed], located[placed]
    places, misses = personal.places(pixels), located - pixels
    medians = np.array([np.median(misses[places == n], 0) for n in range(places.max() + 1)])[places]
    mean = functools.partial(np.average, axis=0, weights=personal.parts(places))
    return Accuracy(
        pixels,
        located,
        error_deg=float(mean(screen.degrees(origins, pixels, located))),
        error_px=float(mean(np.hypot(*misses.T))),
        axes_px=mean(np.abs(misses)).tolist(),
        chance_px=mean(np.abs(pixels - mean(pixels))).tolist(),
        accuracy_deg=float(mean(screen.degrees(origins, pixels, pixels + medians))),
        accuracy_px=float(mean(np.hypot(*medians.T))),
    )


def _trust(inputs: np.ndarray, pixels: np.ndarray, share: np.ndarray) -> np.ndarray:
    """`[N]` from 0 to 1, which is low only for a look far from where all the others put it."""
    trust, least = np.ones(len(pixels)), _LEAST_STRAY * np.ptp(pixels, axis=0).max()
    for _ in range(3):
        plain = personal.Route(gains=1e4).fit(inputs[:, :3], pixels, share * trust, False)
        misses = np.linalg.norm(inputs[:, :3] @ plain - pixels, axis=1)
        trust = 1 / (1 + (misses / max(_STRAY * np.median(misses), least)) ** 4)
    return trust
