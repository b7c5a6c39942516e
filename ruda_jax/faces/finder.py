"""From frames to faces cut as a model expects them, with what is needed to undo the cut."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.detection import FIVE_POINT_FACE, Detection, Detector
from ruda_jax.faces.head_pose import solve_head_pose
from ruda_jax.faces.normalisation import Normalisation, normalise
from ruda_jax.faces.tracking import Tracker
from ruda_jax.io.frames import Frame

_logger = logging.getLogger(__name__)
_PHOTO_SEARCH, _VIDEO_SEARCH = 1920, 640  # Longer side in pixels.
_SEARCH_EVERY = 6  # Frames of a video. In between, known faces are only followed.


@dataclasses.dataclass(frozen=True, eq=False)
class Face:
    """A face in a frame.

    Attributes:
      id: steady through a video; from left to right in a photo.
      image: uint8 RGB `[S, S, 3]`, as the virtual camera sees it.
      origin: `[3]` mm, the face centre in the real camera's frame, for a face of average size.
    """

    id: int
    detection: Detection
    image: np.ndarray
    origin: np.ndarray
    normalisation: Normalisation


class FaceFinder:
    """Detects faces and cuts them out.

    Args:
      detector: by default, YuNet from the hub.
      camera: by default, the usual field of view.
      crop: an unknown one is taken to be ETH-XGaze's.
      size: of the faces, in pixels.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        camera: Camera | FieldOfView | None = None,
        crop: Crop = XGAZE_CROP,
        size: int = 224,
    ) -> None:
        if crop.kind == "unknown":
            _logger.warning("The model does not say how to cut faces. Cutting as ETH-XGaze does.")
        self.detector, self.camera = detector or Detector(), camera or FieldOfView()
        self.crop, self.size = XGAZE_CROP if crop.kind == "unknown" else crop, size

    def find(self, frame: Frame, expected: Sequence[Face] = ()) -> list[Face]:
        """The faces in one frame, numbered from left to right.

        Args:
          expected: if these are all still near their places, no others are searched for.
        """
        camera = self.camera.at_size(frame.image.shape[1], frame.image.shape[0])
        detections = self.detector.confirm(frame.image, [face.detection for face in expected])
        if not detections or len(detections) < len(expected):
            search_size = _PHOTO_SEARCH if frame.time is None else _VIDEO_SEARCH
            detections = self.detector.detect(frame.image, search_size)
        faces: list[Face] = []
        for detection in detections:
            try:
                origin, normalisation = self._aim(detection, camera)
            except ValueError:  # No head could have these landmarks.
                continue
            image = normalisation.image(frame.image)
            faces.append(Face(len(faces), detection, image, origin, normalisation))
        return faces

    def follow(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Face]]]:
        """Each frame with its faces, whose ids are steady within each video."""
        tracker, source, index = Tracker(), None, 0
        faces: list[Face] = []
        for frame in frames:
            if frame.source != source or frame.time is None:
                tracker, source, faces = Tracker(), frame.source, []
            follows = frame.index == index + 1 and frame.index % _SEARCH_EVERY
            faces, index = self.find(frame, faces if follows else ()), frame.index
            ids = tracker.update([face.detection for face in faces], frame.time or 0)
            faces = [dataclasses.replace(face, id=n) for face, n in zip(faces, ids, strict=True)]
            yield frame, sorted(faces, key=lambda face: face.id)

    def _aim(self, detection: Detection, camera: Camera) -> tuple[np.ndarray, Normalisation]:
        rotation, origin = solve_head_pose(
            FIVE_POINT_FACE, detection.landmarks, camera.intrinsics, camera.distortion
        )
        centre, crop = origin, self.crop
        if crop.kind == "box":
            # An unrolled view. Its gaze is still relative to the line of sight, as in Gaze360.
            rotation, centre = np.eye(3), camera.ray(detection.centre) * origin[2]
            width = detection.size.max() * origin[2] / camera.intrinsics[1, 1]
            crop = Crop("camera", float(np.linalg.norm(centre)), width)
        view = normalise(camera.intrinsics, rotation, centre, self.size, crop, camera.distortion)
        return origin, view
