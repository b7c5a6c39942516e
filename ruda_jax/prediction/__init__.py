"""Gaze from photos, videos, webcams and datasets, and its calibration to a screen."""

from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.camera_files import read_camera
from ruda_jax.faces.detection import Detector
from ruda_jax.io.frames import Frame
from ruda_jax.prediction.calibration import calibrate
from ruda_jax.prediction.calibration_file import load_screen, save_screen
from ruda_jax.prediction.predictor import Gaze, Prediction, Predictor

__all__ = [
    "Camera",
    "Detector",
    "FieldOfView",
    "Frame",
    "Gaze",
    "Prediction",
    "Predictor",
    "calibrate",
    "load_screen",
    "read_camera",
    "save_screen",
]
