"""From a frame to each face's gaze with OpenCV and ONNX Runtime alone, as `ruda predict` finds it.

ruda export --output=gaze.onnx
pip install opencv-python-headless onnxruntime
python onnx_gaze.py gaze.onnx face_detection_yunet_2023mar.onnx PHOTO_OR_VIDEO

It prints a CSV row for each face. Unlike `ruda predict`, it expects a lens without distortion, a
lit room and heads that tilt by 10 degrees at most, and it keeps no ids and tells no blinks.
"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

# YuNet's landmarks on an average face, in mm from its centre: the eyes, nose and mouth corners.
FACE = np.array([[-33.2, 0, 0], [33.2, 0, 0], [0, 38, -25], [-28, 67, 0], [28, 67, 0]])
FACE -= (0, 22.87, 0)
# Points in a picture are complex numbers x + iy, so that a product turns and scales them.
FACE_SPREAD_MM = np.std(FACE[:, 0] + 1j * FACE[:, 1])
PATCH, PATCH_PIXELS_PER_MM = 128, 0.55
MIDDLE = (PATCH - 1) / 2 * (1 + 1j)


class GazeEstimator:
    """`field_of_view` is the camera's, in degrees along the picture's longer side."""

    def __init__(self, model, detector, field_of_view=60):
        self.session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        self.yunet = cv2.FaceDetectorYN.create(detector, "", (PATCH, PATCH), 0.5)
        self.field_of_view = field_of_view
        about = self.session.get_modelmeta().custom_metadata_map
        self.size, self.crop = int(about["image_size"]), json.loads(about["crop"])
        if self.crop["kind"] != "camera" or about["labels"] != "rotated":
            raise ValueError(f"{model} must be of normalised faces with rotated labels")

    def __call__(self, bgr, search_size=640):
        """From left to right, each face's centre in mm and its gaze as a unit vector.

        Both are in the camera's frame: x right, y down, z forward.
        """
        height, width = bgr.shape[:2]
        focal = max(width, height) / 2 / np.tan(np.radians(self.field_of_view) / 2)
        camera = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        results = []
        for landmarks in self.find_faces(bgr, search_size):
            face, rotation, centre = self.normalise(bgr, landmarks, camera)
            rgb = cv2.cvtColor(face, cv2.COLOR_BGR2RGB)
            yaw, pitch = self.session.run(["gaze"], {"faces": rgb[None]})[0][0]
            gaze = [np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)]
            results.append((centre, -rotation.T @ gaze))
        return results

    def find_faces(self, bgr, search_size):
        """Five landmarks for each. Large faces show only in a coarse copy of the picture."""
        longer = max(bgr.shape[:2])
        scale = step = np.clip(longer / 2, 320, search_size) / longer
        small, candidates, faces = bgr, [], []
        while small is bgr or max(small.shape[:2]) > 240:
            small = cv2.resize(small, None, None, step, step, cv2.INTER_AREA)
            half = 0.5 + 0.5j  # Pixel centres are at whole numbers.
            candidates += [(s, (points + half) / scale - half) for s, points in self.detect(small)]
            scale, step = scale / 3, 1 / 3
        for _, rough in sorted(candidates, key=lambda candidate: -candidate[0]):
            if not any(abs(rough.mean() - face.mean()) < face.std() for face in faces):
                faces += self.refine(bgr, rough)
        return sorted(faces, key=lambda face: face.mean().real)

    def detect(self, bgr):
        """Each face's score and landmarks, the best first."""
        self.yunet.setInputSize(bgr.shape[1::-1])
        rows = self.yunet.detect(bgr)[1]
        return (
            []
            if rows is None
            else [(r[14], r[4:14:2] + 1j * r[5:14:2]) for r in rows.astype(float)]
        )

    def refine(self, bgr, landmarks):
        """YuNet's landmarks wander. So the face is cut out and found again, with its mirror image.

        Returns a list of the settled landmarks, which is empty if this is no face after all.
        """
        for _ in range(4):
            factor = similarity(landmarks) / PATCH_PIXELS_PER_MM
            shift = landmarks.mean() - factor * MIDDLE
            warp = [[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]]
            fineness = np.clip(round(abs(factor)), 1, 8)
            patch = sample(bgr, np.vstack([warp, (0, 0, 1)]), PATCH, fineness)
            views = self.central(patch)
            for score, points in self.central(cv2.flip(patch, 1)):
                views.append((score, PATCH - 1 - points[[1, 0, 2, 4, 3]].conj()))
            if not views:
                return []
            score, points = (np.mean(column, axis=0) for column in zip(*views, strict=True))
            previous, landmarks = landmarks, factor * points + shift
            change = abs(similarity(landmarks) / similarity(previous) - 1)
            drift = (landmarks - previous).mean() / (145 * abs(similarity(landmarks)))
            if change + max(abs(drift.real), abs(drift.imag)) < 0.05:
                break
        return [landmarks] if score >= 0.75 else []

    def central(self, patch):
        return [face for face in self.detect(patch) if abs(face[1].mean() - MIDDLE) < PATCH / 4][:1]

    def normalise(self, bgr, landmarks, camera):
        """The face before a virtual camera, the rotation into that camera, and the face centre."""
        scene = FACE, np.column_stack([landmarks.real, landmarks.imag]), camera, None
        _, turn, centre = cv2.solvePnP(*scene, flags=cv2.SOLVEPNP_SQPNP)
        _, turn, centre = cv2.solvePnP(*scene, turn, centre, useExtrinsicGuess=True)
        centre = centre.ravel()
        down = np.cross(centre, cv2.Rodrigues(turn)[0][:, 0])
        axes = np.array([np.cross(down, centre), down, centre])
        rotation = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        focal = self.size * np.linalg.norm(centre) / self.crop["width_mm"]
        virtual = [[focal, 0, self.size / 2], [0, focal, self.size / 2], [0, 0, 1]]
        to_frame = camera @ rotation.T @ np.linalg.inv(virtual)
        left, right = cv2.perspectiveTransform(np.array([[[0.0, 0], [self.size, 0]]]), to_frame)[0]
        fineness = int(np.clip(np.ceil(np.linalg.norm(right - left) / self.size - 0.25), 1, 8))
        return sample(bgr, to_frame, self.size, fineness), rotation, centre


def similarity(landmarks):
    """The face's roll, and its pixels per mm."""
    level = landmarks[1] - landmarks[0] + landmarks[4] - landmarks[3]
    return level / abs(level) * landmarks.std() / FACE_SPREAD_MM


def sample(bgr, to_frame, size, fineness):
    """A square whose pixels `to_frame` maps into the frame, sampled finely and averaged down."""
    finer = np.diag([fineness, fineness, 1.0])
    finer[:2, 2] = (fineness - 1) / 2
    warp, flags = to_frame @ np.linalg.inv(finer), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpPerspective(bgr, warp, (size * fineness, size * fineness), flags=flags)
    return cv2.resize(fine, (size, size), interpolation=cv2.INTER_AREA)


def frames(path):
    if cv2.haveImageReader(path) and not path.lower().endswith(".gif"):
        yield cv2.imread(path)
        return
    if not (capture := cv2.VideoCapture(path)).isOpened():
        sys.exit(f"{path} is missing, or is not a photo or a video.")
    while (frame := capture.read()[1]) is not None:
        yield frame


def main(model, detector, path):
    estimate = GazeEstimator(model, detector)
    print("frame,yaw_deg,pitch_deg,origin_x_mm,origin_y_mm,origin_z_mm")
    for index, frame in enumerate(frames(path)):
        for centre, (x, y, z) in estimate(frame):
            angles = np.degrees([np.arctan2(-x, -z), np.arcsin(-y)])
            print(index, *(f"{value:.3f}" for value in (*angles, *centre)), sep=",")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
