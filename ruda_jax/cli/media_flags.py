"""The options of every verb that finds faces in photos, videos or a webcam."""

import os
from typing import Any

from absl import flags

from ruda_jax.errors import UserError

DETECTOR = flags.DEFINE_string(
    "detector", None, "To find faces: a YuNet ONNX file. By default it is downloaded, once."
)
CAMERA = flags.DEFINE_string("camera", None, "For media: a calibration by OpenCV, ROS or Kalibr.")
FIELD_OF_VIEW = flags.DEFINE_float(
    "field_of_view",
    None,
    "For media without --camera: degrees along the longer side (default: 60).",
)


def define_seconds(default: str) -> flags.FlagHolder[float | None]:
    return flags.DEFINE_float(
        "seconds", None, f"How long a webcam records ({default}).", 0.1, 86_400
    )


def refuse_for(what: str, *others: flags.FlagHolder) -> None:
    """Raises `UserError` if any of these options was given for input that is not media."""
    refuse(what, DETECTOR, CAMERA, FIELD_OF_VIEW, *others)


def refuse(what: str, *options: flags.FlagHolder) -> None:
    for flag in options:
        if flag.value is not None:
            raise UserError(f"--{flag.name} does not apply to {what}. Leave it out.")


def resolve(media: str | os.PathLike[str]) -> dict[str, Any]:
    """The `detector` and the `camera` that the options ask for, to be used on `media`."""
    from ruda_jax.faces.camera import Camera, FieldOfView
    from ruda_jax.faces.camera_files import read_camera
    from ruda_jax.faces.detection import Detector
    from ruda_jax.io.media import find_media

    if not os.path.exists(media):
        find_media(media)  # Refuses all but a webcam, before any download can fail.
    if CAMERA.value and FIELD_OF_VIEW.value is not None:
        raise UserError("--camera already fixes the field of view. Leave out --field_of_view.")
    camera: Camera | FieldOfView | None = read_camera(CAMERA.value) if CAMERA.value else None
    if FIELD_OF_VIEW.value is not None:
        camera = FieldOfView(FIELD_OF_VIEW.value)
    return {"detector": Detector(DETECTOR.value), "camera": camera}


def is_dataset(path: str) -> bool:
    """Whether `path` is meant as a prepared dataset, finished or not, and so is not media."""
    from ruda_jax.data import layout
    from ruda_jax.io import files

    marks = (os.path.join(path, name) for name in (layout.MANIFEST, layout.PROGRESS))
    return files.is_remote(path) or any(map(os.path.exists, marks))
