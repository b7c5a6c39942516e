"""The file that keeps a fitted screen, with the model and the camera that it holds for."""

import dataclasses
from typing import Any

import numpy as np
from etils import epath

from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Screen
from ruda_jax.faces.screen_fit import Fit
from ruda_jax.io import files
from ruda_jax.models import storage
from ruda_jax.prediction.predictor import Predictor

FORMAT_VERSION = 3
_CROP, _LABELS, _CAMERA = "model crop", "model label form", "--camera or --field_of_view"
_SHAPES = {"corner": (3,), "axes": (2, 3), "offset": (2,), "gain": (2,), "map": (-1, 2)}


def save_screen(fit: Fit, predictor: Predictor, path: epath.PathLike) -> None:
    """Writes a fit that `predictor` made, to a new file."""
    files.refuse_existing(path)
    description = {
        "format_version": FORMAT_VERSION,
        "loose_box": fit.screen.loose_box,
        "error_deg": fit.error_deg,
        "error_px": fit.error_px,
        "left_out": fit.left_out.figures,
        "validation": fit.validation.figures if fit.validation else None,
        "true_degrees": fit.true_degrees,
        "routes": fit.routes,
        "fitted_with": _setting(predictor),
        "size_px": fit.screen.size_px,
        "screen": {
            "scene_share": fit.screen.scene_share,
            **{name: getattr(fit.screen, name).tolist() for name in _SHAPES},
        },
    }
    files.write_json(path, description, replace=False)


def load_screen(path: epath.PathLike, predictor: Predictor | None = None) -> Screen:
    """Reads what `save_screen` wrote. It must be for `predictor`'s model and camera."""
    description = files.read_json(path)
    try:
        newer = description["format_version"] > FORMAT_VERSION
        screen = None if newer else _screen(description)
    except (LookupError, TypeError, ValueError, OverflowError):
        raise UserError(f"{path} is not a file that `ruda calibrate` wrote.") from None
    if screen is None:
        raise UserError(f"{path} was written by a newer ruda_jax. Upgrade to open it.")
    if predictor is None:
        return screen
    setting, fitted_with = _setting(predictor), description["fitted_with"]
    if description["format_version"] == 1:
        # It did not record the crop, never unscaled, and overlooked some cameras' sizes.
        fitted_with = {_CROP: setting[_CROP], _LABELS: "rotated", **fitted_with}
        if fitted_with.get(_CAMERA) == setting[_CAMERA][:-2]:
            fitted_with[_CAMERA] = setting[_CAMERA]
    for name, value in setting.items():
        if fitted_with.get(name) != value:
            raise UserError(
                f"{path} was fitted with another {name}. Give the one that `ruda calibrate` had, "
                "or calibrate again."
            )
    return screen


def _screen(description: dict[str, Any]) -> Screen:
    # Before version 3 there was only the scene.
    stored = {"scene_share": 1, "map": np.zeros((3, 2)), **description["screen"]}
    arrays = {k: np.reshape(stored[k], n).astype(float) for k, n in _SHAPES.items()}
    model, size = description["fitted_with"]["--model"], description.get("size_px")
    screen = Screen(
        **arrays,
        loose_box=bool(description.get("loose_box", True)),  # Version 1 knew no other.
        scene_share=float(stored["scene_share"]),
        size_px=(float(size[0]), float(size[1])) if size else None,
        model=model if len(arrays["map"]) > 3 else None,
    )
    positive = np.array([*screen.gain, *(screen.size_px or ())])
    numbers = np.concatenate([*arrays.values(), [screen.scene_share], positive], axis=None)
    if not (np.isfinite(numbers).all() and positive.min() > 0 and len(screen.map) >= 3):
        raise ValueError
    return screen


def _setting(predictor: Predictor) -> dict[str, Any]:
    return {
        "--model": storage.fingerprint(predictor.model)[:16],
        _CROP: dataclasses.asdict(predictor.finder.crop),
        _LABELS: predictor.model.labels,
        _CAMERA: predictor.finder.camera.describe(),
    }
