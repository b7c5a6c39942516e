"""Adapting with a few labelled faces: a last layer, by the routes that cross-validation favours."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
from etils import epath

from ruda_jax import personal
from ruda_jax.data import Dataset
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_vector
from ruda_jax.io import folders
from ruda_jax.models import Model, storage
from ruda_jax.runtime.workdir import MODEL, RUN, refuse_other_work
from ruda_jax.training import selection

ACTION, LABEL_FREE = "fit_labels", "label-free"
FEWEST_GAZES = 3
# Each face is also read as two slightly other cuts, which show the fit what to ignore.
_CUT_WEIGHTS = np.array([0.6, 0.2, 0.2])
_SHIFT, _ZOOM = 0.0125, 0.03  # Deviations, as shares of the face's size.
# Each route with its odds before any error is known. The first is the baseline.
_ROUTES = {
    "offset": (personal.Route(), 1),
    "nothing": (None, 1),
    "affine": (personal.Route(gains=2), 1),
    "ridge": (personal.Route(features=4), 20),
    "light ridge": (personal.Route(features=12), 5),
}


class Correction(NamedTuple):
    """What to add to a model's gaze.

    Attributes:
      matrix: `[3 + F, 2]` radians, for each of `personal.inputs_of`.
      error_deg: its mean error on the labelled faces, each left out of a fit.
      routes: the same for each route, with its `share`.
    """

    matrix: np.ndarray
    error_deg: float
    routes: dict[str, dict[str, float]]


def adapt(
    model: Model,
    labelled: Dataset,
    workdir: epath.PathLike,
    without_labels: Callable[[epath.Path], Model] | None = None,
) -> Model:
    """Fits `model` to the labelled faces, and writes `workdir/model`.

    The last entry of its history has `expected_error_deg`, and every route's error.

    Args:
      without_labels: adapts to unlabelled faces in the folder that it is given. Its model is
        fitted too, and is taken if it then errs less.
    """
    if jax.process_count() > 1:
        raise UserError("--labelled needs only one host. Run it on one.")
    if not labelled.labelled:
        raise UserError(f"--labelled needs gaze labels, and {labelled.path} has none.")
    _places(labelled.gazes)
    selection.report_differences(model, labelled)
    refuse_other_work(path := epath.Path(workdir), ACTION)
    starts = {"starting": model.general}
    if without_labels:
        starts[LABEL_FREE] = without_labels(path / LABEL_FREE)
    weights = {name: storage.fingerprint(start)[:16] for name, start in starts.items()}
    record = {"action": ACTION, "weights": weights, "labelled": labelled.fingerprint}
    with folders.claim(path / RUN, record, [MODEL]):
        if not storage.exists(path / MODEL):
            storage.save(_best(starts, labelled, record), path / MODEL)
    return storage.load(path / MODEL, model.precision)


def read_cuts(model: Model, faces: Dataset) -> np.ndarray:
    """`[N, 3, 3 + F]`: `personal.inputs_of` each face, and of two jittered cuts of it."""
    rng, inputs = np.random.default_rng(0), []
    for row in range(len(faces)):
        image = faces[row]["image"]
        size, change = len(image), rng.normal(0, (_ZOOM, _SHIFT, _SHIFT))
        cuts = [image]
        for zoom, *shift in change, -change:
            warp = np.column_stack([(1 + zoom) * np.eye(2), size * (np.array(shift) - zoom / 2)])
            cuts.append(cv2.warpAffine(image, warp, (size, size), borderMode=cv2.BORDER_REPLICATE))
        gaze, features, _ = model.read(cuts, len(cuts))
        inputs.append(personal.inputs_of(np.asarray(gaze), np.asarray(features)))
    return np.stack(inputs)


def correct(cuts: np.ndarray, labels: np.ndarray, mirror: bool) -> Correction:
    """Fits every route from what `read_cuts` gave for `N` faces to their `[N, 2]` labels."""
    places, inputs, gaze = _places(labels), cuts[:, 0], cuts[:, 0, 1:3]
    weights = personal.weights(places)[:, None] * _CUT_WEIGHTS
    rest = (labels[:, None] - cuts[..., 1:3] + np.pi) % (2 * np.pi) - np.pi

    def matrices(used: np.ndarray) -> np.ndarray:
        fitted = np.vstack(cuts[used]), np.vstack(rest[used]), weights[used].ravel(), mirror
        nothing = np.zeros((inputs.shape[1], 2))
        return np.stack([route.fit(*fitted) if route else nothing for route, _ in _ROUTES.values()])

    def error(answers: np.ndarray) -> float:
        cosines = np.sum(to_vector(answers) * to_vector(labels), axis=-1)
        return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())

    answers = personal.left_out(
        lambda used: (gaze + inputs @ matrices(used)).swapaxes(0, 1), places
    )
    mixture = personal.mix(answers, error, [odds for _, odds in _ROUTES.values()], places.max() + 1)
    routes = {
        name: {"error_deg": float(error_deg), "share": float(share)}
        for name, error_deg, share in zip(_ROUTES, mixture.errors, mixture.shares, strict=True)
    }
    matrix = np.tensordot(mixture.shares, matrices(np.ones(len(gaze), bool)), 1)
    return Correction(matrix, error(mixture.answers), routes)


def describe(model: Model) -> str:
    """The choice that `adapt` made, as a table."""
    entry = model.history[-1]
    lines = [f"{'model':<10}  {'route':<11}  left-out error  share"]
    for start, routes in entry["routes"].items():
        for name, route in routes.items():
            share = route["share"] if start == entry["chosen"] else 0
            lines.append(f"{start:<10}  {name:<11}  {route['error_deg']:14.2f}  {share:5.0%}")
    lines.append(
        f"\nExpected error: {entry['expected_error_deg']:.2f} degrees, from {len(entry['ids'])} "
        "labelled faces. It holds for the same people, camera and range of gaze."
    )
    return "\n".join(lines)


def _places(labels: np.ndarray) -> np.ndarray:
    if not len(labels) or (places := personal.places(labels)).max() + 1 < FEWEST_GAZES:
        raise UserError(
            f"--labelled needs at least {FEWEST_GAZES} different directions of gaze. Use nine or "
            "more, all over the range that matters."
        )
    return places


def _best(starts: dict[str, Model], labelled: Dataset, record: dict[str, Any]) -> Model:
    corrections = {
        name: correct(read_cuts(start, labelled), labelled.gazes, start.network.mirror)
        for name, start in starts.items()
    }
    chosen = min(corrections, key=lambda name: corrections[name].error_deg)
    model, matrix = starts[chosen], corrections[chosen].matrix.astype(np.float32)
    entry = record | {
        "chosen": chosen,
        "expected_error_deg": corrections[chosen].error_deg,
        "routes": {name: correction.routes for name, correction in corrections.items()},
        **selection.describe_drawn(labelled),
    }
    params = {**model.variables["params"], "personal": {"kernel": matrix[1:], "bias": matrix[0]}}
    return dataclasses.replace(
        model,
        network=dataclasses.replace(model.network, personal=True),
        variables={**model.variables, "params": params},
        history=(*model.history, entry),
        labels=selection.label_form(labelled) or model.labels,
    )
