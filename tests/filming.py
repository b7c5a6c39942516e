"""Rendered people before a real camera, and stand-ins that need no trained weights."""

import struct

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data_prep.rendering import drawn
from ruda_jax.data_prep.rendering.canvas import Light
from ruda_jax.data_prep.synthetic import identity
from ruda_jax.faces.detection import FIVE_POINT_FACE, Detection
from ruda_jax.models import Network, Reading

_MARK_MM = 20


def pinhole(width, height, focal):
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def project(points, intrinsics):
    pixels = np.asarray(points) @ intrinsics.T
    return pixels[..., :2] / pixels[..., 2:]


def unit(vector):
    return np.asarray(vector) / np.linalg.norm(vector, axis=-1, keepdims=True)


def degrees_between(a, b):
    return np.degrees(np.arccos(np.clip(np.sum(unit(a) * unit(b), axis=-1), -1, 1)))


def person(position, gaze, roll_deg=0):
    """Somebody whose head is turned to the camera, and then tilted."""
    position = np.array(position, float)
    facing = Rotation.align_vectors([position], [[0, 0, 1]])[0]
    rotation = facing * Rotation.from_euler("z", roll_deg, degrees=True)
    return drawn.Face(identity("source", 3), rotation.as_matrix(), position, unit(gaze))


def film(face, intrinsics):
    """A frame with three dots on the face, from which `DotReader` can tell the gaze."""
    width, height = np.rint(2 * intrinsics[:2, 2] + 1).astype(int)
    image = drawn.render(face, intrinsics, np.full((height, width, 3), 140, np.uint8), Light())
    across = unit(np.cross(face.gaze + 1e-9, face.position))
    dots = face.position + _MARK_MM * np.array([face.gaze, -face.gaze, across])
    for pixel, colour in zip(project(dots, intrinsics), 255 * np.eye(3), strict=True):
        centre = np.rint(16 * pixel).astype(int).tolist()
        cv2.circle(image, centre, 40, colour.tolist(), -1, cv2.LINE_AA, 4)
    return image


class StandIn:
    """A model without cues, whose features are its angles. A subclass gives `predict`."""

    def read(self, images, batch_size=None):
        angles = self.predict(images, batch_size)
        return Reading(angles, angles, None)


class DotReader(StandIn):
    """A model that sees only the cut face, as a real one does, and reads the dots of `film`."""

    crop, labels, network, trained_angle_deg = XGAZE_CROP, "rotated", Network(image_size=224), 90

    def predict(self, images, batch_size=None):
        return np.array([self._read(image.astype(float)) for image in images])

    def _read(self, image):
        purity = np.maximum(2 * image - image.sum(-1, keepdims=True) - 120, 0)
        places = np.indices(image.shape[:2])[::-1]
        ahead, behind, across = (np.einsum("hwc,phw->pc", purity, places) / purity.sum((0, 1))).T
        x, y = (ahead - behind) / 2 / np.linalg.norm(across - (ahead + behind) / 2)
        return np.arctan2(-x, np.sqrt(1 - x * x - y * y)), np.arcsin(-y)


def detection_at(x, y, width=60.0):
    centre = np.array([x, y], float)
    landmarks = centre + FIVE_POINT_FACE[:, :2] * width / 140
    return Detection(centre, np.array([width, 1.3 * width]), landmarks, 0.9)


class KnownFace:
    """A detector that is told where the face is."""

    def __init__(self, face, intrinsics):
        landmarks = project(FIVE_POINT_FACE @ face.rotation.T + face.position, intrinsics)
        size = intrinsics[0, 0] / face.position[2] * np.array([140, 190])
        self.detection = Detection(project(face.position, intrinsics), size, landmarks, 0.9)

    def detect(self, image, *options):
        return [self.detection]

    def confirm(self, image, candidates):
        return candidates


class BrightSquares:
    """A detector that takes each bright patch for a face, and counts its calls."""

    calls = 0

    def detect(self, image, *options):
        self.calls += 1
        _, _, stats, centres = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 127))
        patches = sorted(zip(centres[1:].tolist(), stats[1:, 2], strict=True))
        return [detection_at(*centre, width) for centre, width in patches]

    def confirm(self, image, candidates):
        return []


def squares(*lefts):
    """A dark 160x120 frame with a bright square at each of these columns."""
    image = np.zeros((120, 160, 3), np.uint8)
    for left in lefts:
        image[40:72, left : left + 32] = 255
    return image


def write_video(path, frames, rate=10):
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def mark_as_turned(path):
    """Tells players to turn an MP4 clockwise by a quarter, as a phone held upright does."""
    data = bytearray(path.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 36] = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    path.write_bytes(data)


class FakeWebcam:
    """Stands in for `cv2.VideoCapture` and the clock: ten frames a second, without waiting."""

    def __init__(self, monkeypatch, frame, on_read=lambda count: None):
        self.frame, self.on_read, self.count, self.released = frame, on_read, 0, False
        monkeypatch.setattr(cv2, "VideoCapture", lambda index: self)
        monkeypatch.setattr("ruda_jax.io.video.time", self)

    def monotonic(self):
        return self.count / 10

    def set(self, *_):
        return True

    def read(self):
        self.count += 1
        self.on_read(self.count)
        return self.frame is not None, self.frame

    def release(self):
        self.released = True
