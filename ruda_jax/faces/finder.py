"""From frames to faces cut as a model expects them, with what is needed to undo the cut."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.camera_files import read_camera
from ruda_jax.faces.detection import FIVE_POINT_FACE, Detection, Detector
from ruda_jax.faces.head_pose import HeadPose, solve_head_pose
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
      rotation: `[3, 3]`, from the head's frame to that one, as the five landmarks give it.
      eyes_in_picture: false if the frame's edge cuts off either eye.
    """

    id: int
    detection: Detection
    image: np.ndarray
    origin: np.ndarray
    normalisation: Normalisation
    rotation: np.ndarray
    eyes_in_picture: bool


class FaceFinder:
    """Detects faces and cuts them out.

    Args:
      detector: or its file. By default, YuNet from the hub.
      camera: or its file. By default, the usual field of view.
      crop: an unknown one is taken to be ETH-XGaze's.
      size: of the faces, in pixels.
      loose_box: a box has the longer side of the detection, as some screens were fitted with.
    """

    def __init__(
        self,
        detector: Detector | str | os.PathLike[str] | None = None,
        camera: Camera | FieldOfView | str | os.PathLike[str] | None = None,
        crop: Crop = XGAZE_CROP,
        size: int = 224,
        loose_box: bool = False,
    ) -> None:
        if crop.kind == "unknown":
            _logger.warning(
                "The model does not say how to cut faces, so they are cut as ETH-XGaze does. State "
                "it once: `ruda import --weights=MODEL --crop=camera --output=NEW`, or --crop=box."
            )
        if detector is None or isinstance(detector, str | os.PathLike):
            detector = Detector(detector)
        if isinstance(camera, str | os.PathLike):
            camera = read_camera(camera)
        self.detector, self.camera, self.loose_box = detector, camera or FieldOfView(), loose_box
        self.crop, self.size = XGAZE_CROP if crop.kind == "unknown" else crop, size

    def find(self, frame: Frame, expected: Sequence[Face] = (), search: bool = True) -> list[Face]:
        """The faces in one frame, numbered from left to right.

        Args:
          expected: the faces of the frame before.
          search: if false, others are sought only when one of those is gone, and with less care.
        """
        camera = self.camera.at_size(frame.image.shape[1], frame.image.shape[0])
        known = [face.detection for face in expected]
        detections = [] if search else self.detector.confirm(frame.image, known)
        if not detections or len(detections) < len(known):
            detections = self._search(frame, known, turned=search)
        faces: list[Face] = []
        for detection in detections:
            try:
                (rotation, origin), normalisation = self._aim(detection, camera)
            except ValueError:  # No head could have these landmarks.
                continue
            image = normalisation.image(frame.image)
            eyes = detection.landmarks[:2]
            seen = bool(np.all((eyes >= 0) & (eyes < frame.image.shape[1::-1])))
            faces.append(Face(len(faces), detection, image, origin, normalisation, rotation, seen))
        return faces

    def follow(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, list[Face]]]:
        """Each frame with its faces, whose ids are steady within each video."""
        tracker, source, index = Tracker(), None, 0
        faces: list[Face] = []
        for frame in frames:
            if frame.source != source or frame.time is None:
                tracker, source, faces = Tracker(), frame.source, []
            expected = faces if frame.index == index + 1 else []
            search = frame.index != index + 1 or frame.index % _SEARCH_EVERY == 0
            faces, index = self.find(frame, expected, search), frame.index
            ids = tracker.update([face.detection for face in faces], frame.time or 0)
            faces = [dataclasses.replace(face, id=n) for face, n in zip(faces, ids, strict=True)]
            yield frame, sorted(faces, key=lambda face: face.id)

    def _search(self, frame: Frame, known: Sequence[Detection], turned: bool) -> list[Detection]:
        """A known face that the search misses, or fits another way and worse, is kept."""
        size = _PHOTO_SEARCH if frame.time is None else _VIDEO_SEARCH
        found = self.detector.detect(frame.image, size, turned)
        disputed = [face for face in known if not any(map(face.agrees_with, found))]
        for face in self.detector.confirm(frame.image, disputed):
            if all(face.score > other.score for other in found if face.overlaps(other)):
                found = [face, *(other for other in found if not face.overlaps(other))]
        return sorted(found, key=lambda face: face.centre[0])

    def _aim(self, detection: Detection, camera: Camera) -> tuple[HeadPose, Normalisation]:
        seen = detection.landmarks, camera.intrinsics, camera.distortion
        if camera.fisheye:  # OpenCV's solver knows only the standard lens.
            seen = camera.rays(detection.landmarks)[:, :2], np.eye(3), np.zeros(5)
        rotation, origin = pose = solve_head_pose(FIVE_POINT_FACE, *seen)
        centre, crop = origin, self.crop
        if crop.kind == "box":
            # Its gaze is still relative to the line of sight, as in Gaze360. Only a face on its
            # side or inverted is turned.
            rotation = cv2.Rodrigues(np.array([0, 0, detection.quarter_turns * np.pi / 2]))[0]
            centre = camera.rays(detection.centre)[0] * origin[2]
            distance = float(np.linalg.norm(centre))
            # Gaze360's boxes are dlib's, whose side is the width of YuNet's.
            side = detection.size.max() if self.loose_box else detection.size[0]
            width = side * (distance if camera.fisheye else origin[2]) / camera.intrinsics[1, 1]
            crop = Crop("camera", distance, width)
        lens = camera.distortion, camera.fisheye
        return pose, normalise(camera.intrinsics, rotation, centre, self.size, crop, *lens)
