"""Frames in, gaze out, as a stream."""

import concurrent.futures
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import PIL.Image

from ruda_jax.errors import Unreadable, UserError
from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.detection import Detector
from ruda_jax.faces.finder import Face, FaceFinder
from ruda_jax.faces.normalisation import scale_gaze, to_angles
from ruda_jax.faces.screen import Looks, Screen
from ruda_jax.io.media import Frame, Media, Recording, Webcam, find_media
from ruda_jax.io.photos import upright
from ruda_jax.models import Model, storage
from ruda_jax.prediction import blinks, hindsight
from ruda_jax.prediction.uncertainty import uncertainty

BATCH_SIZE = 16
_MOST_WAITING_BYTES = 100_000_000  # Of frames held back until their faces fill a batch.
_fingerprint = functools.lru_cache(maxsize=1)(lambda model: storage.fingerprint(model)[:16])
_Batch = list[tuple[Frame, list[Face]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Gaze:
    """Where one face looks.

    Attributes:
      face: its `id`, `detection.box`, 3D `origin` and the `image` that the model saw.
      model_angles: `[yaw, pitch]` in radians, in the cut face; 0, 0 looks into the lens. They
        are as the model gave them, but never scaled.
      uncertainty_deg: the spread over rotated views, if it was asked for.
      pixel: `[2]` on the screen, if there is one; NaN for a gaze that leads away from it,
        and for a blink.
      features: `[F]`, what the network's last layer read.
      eye_opening: `[2]`, the gap between the lids over the eye's width; the picture's left first.
      model_head_pose: `[yaw, pitch]` in radians of the way the head faces, in the cut face.
      blink: whether the eyes are shut, so that the angles are a guess. This and the two before
        it are None for a model without cues.
      smooth_angles, smooth_pixel: `angles` and `pixel`, averaged within the fixation. They are
        None unless the gaze is `valid`.
    """

    face: Face
    model_angles: np.ndarray
    uncertainty_deg: float | None = None
    pixel: np.ndarray | None = None
    features: np.ndarray | None = dataclasses.field(default=None, repr=False)
    eye_opening: np.ndarray | None = None
    model_head_pose: np.ndarray | None = None
    blink: bool | None = None
    smooth_angles: np.ndarray | None = None
    smooth_pixel: np.ndarray | None = None

    @property
    def valid(self) -> bool:
        """Whether the eyes are open and in the picture, and the gaze meets any screen's plane."""
        located = self.pixel is None or bool(np.isfinite(self.pixel).all())
        return located and self.face.eyes_in_picture and not self.blink

    @property
    def head_angles(self) -> np.ndarray:
        """`[yaw, pitch]` of the way the head faces, as `angles`: by cues, or by landmarks."""
        if self.model_head_pose is None:
            return to_angles(-self.face.rotation[:, 2])
        return to_angles(self.face.normalisation.gaze_back(self.model_head_pose))

    @property
    def vector(self) -> np.ndarray:
        """The unit vector in the real camera's frame: x right, y down, z forward."""
        return self.face.normalisation.gaze_back(self.model_angles)

    @property
    def angles(self) -> np.ndarray:
        """`vector` as `[yaw, pitch]` in radians."""
        return to_angles(self.vector)

    @property
    def look(self) -> Looks:
        view = self.face.normalisation
        return Looks(self.face.origin, view.rotation, self.model_angles, self.features)


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """A frame, and the gaze of each face in it in the order of their ids."""

    frame: Frame
    gazes: list[Gaze]


class Predictor:
    """Finds faces, cuts them as the model expects, and turns its answers to the real camera.

    Args:
      detector: or its file. By default, YuNet from the hub.
      camera: or its file. By default, the usual field of view.
      screen: from `calibrate` or `load_screen`; gives each gaze its `pixel`.
      uncertainty: also measure each face's spread, at eight more passes of the network.
    """

    def __init__(
        self,
        model: Model,
        detector: Detector | str | os.PathLike[str] | None = None,
        camera: Camera | FieldOfView | str | os.PathLike[str] | None = None,
        *,
        screen: Screen | None = None,
        uncertainty: bool = False,
    ) -> None:
        self.model, self.screen, self.uncertainty = model, screen, uncertainty
        self.finder = FaceFinder(detector, camera, model.crop, model.network.image_size)

    def image(self, image: np.ndarray | PIL.Image.Image) -> list[Gaze]:
        """The gaze of each face in a uint8 RGB `[H, W, 3]` or PIL picture, from left to right."""
        if isinstance(image, PIL.Image.Image):
            deep = image.mode.startswith(("I", "F"))  # Conversion would clip these.
            image = np.asarray(image) if deep else upright(image)
        return next(self.frames([Frame(image)], batch_size=1)).gazes

    def media(
        self, media: Media | list[Recording], *, skip_unreadable: bool = False
    ) -> Iterator[Prediction]:
        """One prediction for each frame of a photo, a video, a folder of them or a webcam."""
        recordings = media if isinstance(media, list) else find_media(media)
        live = any(isinstance(recording, Webcam) for recording in recordings)
        return self.frames(_frames(recordings, skip_unreadable), 1 if live else BATCH_SIZE)

    def frames(self, frames: Iterable[Frame], batch_size: int = BATCH_SIZE) -> Iterator[Prediction]:
        """One prediction for each frame, in order. With a `batch_size` of 1 none is held back."""
        if self.screen and self.screen.model and self.screen.model != _fingerprint(self.model):
            raise UserError(
                "the screen was fitted on the features of another model. Use that model, or "
                "calibrate again."
            )
        return hindsight.revised(self._each(frames, batch_size), wait=batch_size > 1)

    def _each(self, frames: Iterable[Frame], batch_size: int) -> Iterator[Prediction]:
        self.finder.loose_box = bool(self.screen and self.screen.loose_box)
        batches = _batches(self.finder.follow(map(_checked, frames)), batch_size)
        if batch_size == 1:
            for batch in batches:
                yield from self._predict(batch, batch_size)
            return
        # The network runs on one batch while the faces of the next are found.
        with concurrent.futures.ThreadPoolExecutor(1) as network:
            running = (network.submit(self._predict, batch, batch_size) for batch in batches)
            for earlier, _ in itertools.pairwise(itertools.chain(running, [None])):
                yield from earlier.result() if earlier else ()

    def _predict(self, batch: _Batch, batch_size: int) -> list[Prediction]:
        gazes = iter(self._gazes([face for _, faces in batch for face in faces], batch_size))
        return [Prediction(frame, [next(gazes) for _ in faces]) for frame, faces in batch]

    def _gazes(self, faces: Sequence[Face], batch_size: int) -> list[Gaze]:
        if not faces:
            return []
        images = [face.image for face in faces]
        angles, features, cues = reading = self.model.read(np.stack(images), batch_size)
        if self.model.labels == "scaled":
            angles = scale_gaze(angles, [1 / face.normalisation.scale for face in faces])
        columns: dict[str, Any] = {"face": faces, "model_angles": angles, "features": features}
        if self.uncertainty:
            columns["uncertainty_deg"] = uncertainty(self.model, images, batch_size).tolist()
        if cues:
            columns |= {"eye_opening": cues.eye_opening, "model_head_pose": cues.head_pose}
            columns["blink"] = blinks.are_shut(reading).tolist()
        gazes = (Gaze(**{k: column[i] for k, column in columns.items()}) for i in range(len(faces)))
        if not self.screen:
            return list(gazes)
        return [dataclasses.replace(gaze, pixel=self.screen.locate(gaze.look)) for gaze in gazes]


def _checked(frame: Frame) -> Frame:
    if not isinstance(frame, Frame):
        raise UserError(f"frames must be `Frame`s, as in Frame(rgb), got {type(frame)}")
    return frame


def _batches(found: Iterable[tuple[Frame, list[Face]]], size: int) -> Iterator[_Batch]:
    """Whole frames, with up to `size` faces between them."""
    batch: _Batch = []
    count = held = 0
    for frame, faces in found:
        if count and count + len(faces) > size:
            yield batch
            batch, count, held = [], 0, 0
        batch.append((frame, faces))
        count, held = count + len(faces), held + frame.image.nbytes
        if not 0 < count < size or held > _MOST_WAITING_BYTES:
            yield batch
            batch, count, held = [], 0, 0
    yield batch


def _frames(recordings: Iterable[Recording], skip_unreadable: bool) -> Iterator[Frame]:
    for recording in recordings:
        try:
            yield from recording.frames()
        except Unreadable as problem:
            problem.skip_or_stop(skip_unreadable)
